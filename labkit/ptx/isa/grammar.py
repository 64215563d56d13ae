"""The forms of each instruction that ptxas takes. The tests hold this table against ptxas.

A form is `modifiers; operands`. Each word of the first part is a slot for one modifier: `a|b` takes
either, `?` lets it stay empty, and `@90` asks for that architecture, of a modifier or of the whole
form. As for ptxas, modifiers come in any order, but types keep theirs, as do spaces and layouts.
Slots that start with a dot are part of the instruction's name, and come first.

An operand is a type, or the number of one of the instruction's types. `+` lets its register be
wider, `*2` doubles the type, and `?` lets it be left out. The others are `address`, `literal`
and `any`.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

_SETS = {
    "UINT": "u16|u32|u64",
    "SINT": "s16|s32|s64",
    "INT": "UINT|SINT",
    "WORD": "u32|s32",
    "LONG": "u32|s32|u64|s64",
    "BITS": "b16|b32|b64",
    "PAIR": "u16x2@90|s16x2@90",
    "HALF": "f16|f16x2",
    "BRAIN": "bf16|bf16x2",
    "ROUND": "rn|rz|rm|rp",
    "WHOLE": "rni|rzi|rmi|rpi",
    "ANYINT": "u8|s8|INT",
    "FLOAT8": "e4m3x2|e5m2x2",
    "FLOAT6": "e2m3x2|e3m2x2|e2m1x2",
    "ORDER": "eq|ne|lt|le|gt|ge",
    "TEST": "ORDER|equ|neu|ltu|leu|gtu|geu|num|nan",
    "LOGIC": "and|or|xor",
    "SCOPE": "cta|cluster@90|gpu|sys",
    "OWN": "shared::cta",
    "CTA": "shared|OWN",
    "SHARED": "CTA|shared::cluster@90",
    "PROXIED": "global|OWN|shared::cluster",
    "PARAM": "param|param::entry|param::func",
    "SPACE": "global|SHARED|local|const|param|param::entry",
    "DATA": "b8|BITS|b128|ANYINT|f32|f64",
    "VECTOR": "v2|v4|v8",
    "KEEP1": "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate",
    "KEEP2": "L2::evict_normal|L2::evict_first|L2::evict_last",
    "AHEAD": "L2::64B|L2::128B|L2::256B@80",
    "HINT": "L2::cache_hint@80",
    "PRIORITY": "KEEP2|L2::evict_unchanged",
    "LAYOUT": "row|col",
    "BYTE": "u8|s8",
    "NIBBLE": "u4|s4",
    "E8": "e4m3|e5m2",
    "TILE": "m16n16k16|m8n32k16|m32n8k16",
    "RANK": "1d|2d|3d|4d|5d",
    "SIGNAL": "mbarrier::complete_tx::bytes",
    "REDUCE": "LOGIC|add|inc|dec|min|max",
}


def _wide(k: int, widths: range | list[int] = range(8, 257, 8)) -> str:
    return ".mma_async sync aligned @90a " + "|".join(f"m64n{n}k{k}" for n in widths)


def _atomics(orderings: str, operands: str, *more: str) -> list[str]:
    scalars = [
        *("LOGIC b32|b64", "inc|dec u32", "add WORD|u64|f32|f64", "min|max LONG", *more),
        "add noftz HALF|bf16@90|bf16x2@90",
    ]
    vectors = [
        "add v2|v4 f32",
        "add|min|max noftz v2|v4|v8 f16|bf16",
        "add|min|max noftz v2|v4 f16x2|bf16x2",
    ]
    return [
        *(f"{orderings}? SCOPE? SHARED {form}; {operands}" for form in scalars),
        *(
            f"{orderings}? SCOPE? global? HINT? {form}; {operands} b64?"
            for form in [*scalars, *(f"{form} @90" for form in vectors)]
        ),
    ]


def _ordered(orderings: str, *forms: str) -> list[str]:
    """An mbarrier takes an ordering and a scope, or neither."""
    pair = f"{orderings} cta|cluster@90;"
    return [*forms, *(form.replace(";", f" {pair}") for form in forms)]


def _comparisons(result: str, more: str, tests: list[str]) -> list[str]:
    first, type_ = ("0", "1") if result else ("pred", "0")
    return [
        f"{result} {more} {test} {logic}; {first} {type_} {type_} {third}"
        for test in tests
        for logic, third in (("", ""), ("LOGIC", "pred"))
    ]


_PLAIN_TESTS = ["eq|ne BITS", "ORDER SINT", "ORDER|lo|ls|hi|hs UINT", "TEST ftz? f32", "TEST f64"]
_MAY_NOT_FIT = {
    **{"u8": "s8|INT", "u16": "s8|SINT|u32|u64", "u32": "s8|SINT|u64", "u64": "s8|SINT"},
    **{"s8": "u8|INT", "s16": "u16|LONG", "s32": "u32|u64|s64", "s64": "u64"},
}
_WIDTHS = [8, 16, 24, *range(32, 257, 16)]
_MMA = "sync aligned row col"
_ALL = "any any any any"
_WMMA = ".mma sync aligned LAYOUT LAYOUT"
_FRAGMENT = "sync aligned LAYOUT global|CTA?"
_ACCUMULATORS = ("TILE f16|f32|s32", "m16n16k8 f32 @80", "m8n8k4 f64 @80", "m8n8k32|m8n8k128 s32")
_ARRIVE = ".arrive|arrive_drop"
_BULK = ".async .bulk"
_LOADS = "KEEP2? HINT? AHEAD? VECTOR? DATA; 0+ address b64?"
_STORES = "KEEP2? HINT? VECTOR? DATA; address 0+ b64?"
_TENSOR = "RANK tile? HINT? @90"

_FORMS = {
    # Arithmetic
    "add sub": [
        "INT; 0 0 0",
        "sat s32; 0 0 0",
        "cc LONG; 0 0 0",
        "ROUND? sat? f32 f16|bf16 @100; 0 1 0",
    ],
    "add": ["PAIR; 0 0 0"],
    "add sub mul": [
        "ROUND? ftz? sat? f32; 0 0 0",
        "ROUND? ftz? f32x2 @100; 0 0 0",
        "ROUND? f64; 0 0 0",
        "rn? ftz? sat? HALF; 0 0 0",
        "rn? BRAIN @90; 0 0 0",
    ],
    "addc subc": ["cc? LONG; 0 0 0"],
    "mul": ["hi|lo INT; 0 0 0", "wide u16|s16|WORD; 0*2 0 0"],
    "mad": [
        "hi|lo INT; 0 0 0 0",
        "hi|lo cc LONG; 0 0 0 0",
        "hi sat s32; 0 0 0 0",
        "wide u16|s16|WORD; 0*2 0 0 0*2",
    ],
    "madc": ["hi|lo cc? LONG; 0 0 0 0"],
    "mul24": ["hi|lo WORD; 0 0 0"],
    "mad24": ["hi|lo WORD; 0 0 0 0", "hi sat s32; 0 0 0 0"],
    "mad fma": ["ROUND ftz? sat? f32; 0 0 0 0", "ROUND f64; 0 0 0 0"],
    "fma": [
        "ROUND ftz? f32x2 @100; 0 0 0 0",
        "ROUND sat? f32 f16|bf16 @100; 0 1 1 0",
        "rn ftz? sat|relu@80? HALF; 0 0 0 0",
        "rn relu? BRAIN @80; 0 0 0 0",
    ],
    "sad": ["INT; 0 0 0 0"],
    "div rem": ["INT; 0 0 0"],
    "div": ["approx|full|ROUND ftz? f32; 0 0 0", "ROUND f64; 0 0 0"],
    "rcp sqrt": ["approx|ROUND ftz? f32; 0 0", "ROUND f64; 0 0"],
    "rcp": ["approx|ROUND ftz f64; 0 0"],
    "rsqrt": ["approx ftz? f32|f64; 0 0"],
    "sin cos lg2 ex2": ["approx ftz? f32; 0 0"],
    "ex2": ["approx HALF; 0 0", "approx ftz BRAIN @90; 0 0"],
    "tanh": ["approx f32|HALF|bf16@90|bf16x2@90; 0 0"],
    "abs neg": ["SINT|f64|bf16@80|bf16x2@80; 0 0", "ftz? f32|HALF; 0 0"],
    "min max": [
        "INT|PAIR|f64; 0 0 0",
        "relu s32|s16x2 @90; 0 0 0",
        "ftz? NaN@80? f32|f16@80|f16x2@80; 0 0 0",
        "NaN? BRAIN @80; 0 0 0",
        "ftz? NaN? xorsign abs f32|HALF @86; 0 0 0",
        "NaN? xorsign abs BRAIN @86; 0 0 0",
        "ftz? NaN? abs? f32 @100; 0 0 0 0",
    ],
    "copysign": ["f32|f64; 0 0 0"],
    "dp4a": ["WORD WORD; u32 0 1 u32"],
    "dp2a": ["hi|lo WORD WORD; u32 0 1 u32"],
    "vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4": [
        "WORD WORD WORD sat|add?; u32 u32 u32 u32"
    ],
    "vset2 vset4": ["WORD WORD ORDER add?; u32 u32 u32 u32"],
    # Bits
    "and or xor": ["pred|BITS; 0 0 0"],
    "not": ["pred|BITS; 0 0"],
    "cnot": ["BITS; 0 0"],
    "lop3": ["b32; 0 0 0 0 literal", "and|or b32; any 0 0 0 literal pred"],
    "shl": ["BITS; 0 0 u32"],
    "shr": ["BITS|INT; 0 0 u32"],
    "shf": ["l|r clamp|wrap b32; 0 0 0 u32"],
    "popc clz": ["b32|b64; u32 0"],
    "brev": ["b32|b64; 0 0"],
    "bfind": ["shiftamt? LONG; u32 0"],
    "fns": ["b32; 0 0 0 0"],
    "bfe": ["LONG; 0 0 u32 u32"],
    "bfi": ["b32|b64; 0 0 0 u32 u32"],
    "bmsk": ["clamp|wrap b32; 0 0 0"],
    "szext": ["clamp|wrap WORD; 0 0 u32"],
    "prmt": ["b32 f4e|b4e|rc8|ecl|ecr|rc16?; 0 0 0 0"],
    # Comparisons
    "setp": _comparisons("", "", [*_PLAIN_TESTS, "TEST ftz? HALF", "TEST BRAIN @90"]),
    "set": [
        *_comparisons("WORD|f32|f16", "", _PLAIN_TESTS),
        *_comparisons("bf16", "@90", [test.replace("ftz?", "") for test in _PLAIN_TESTS]),
        *_comparisons("u16|s16|WORD|f16", "TEST", ["ftz? f16"]),
        *_comparisons("u16|s16|WORD|bf16", "TEST @90", ["bf16"]),
        *_comparisons("bf16", "TEST @90", ["f16"]),
        *_comparisons("WORD|f16x2", "TEST", ["ftz? f16x2"]),
        *_comparisons("WORD|bf16x2", "TEST @90", ["bf16x2"]),
    ],
    "selp": ["BITS|INT|f32|f64; 0 0 0 pred"],
    "slct": ["BITS|INT|f32|f64 s32; 0 0 0 1", "ftz? BITS|INT|f32|f64 f32; 0 0 0 1"],
    "testp": ["finite|infinite|number|notanumber|normal|subnormal f32|f64; pred 0"],
    # Conversions
    "cvt": [
        "ANYINT ANYINT; 0+ 1+",
        *(f"sat {result} {sources}; 0+ 1+" for result, sources in _MAY_NOT_FIT.items()),
        "WHOLE sat? ANYINT f16|f64; 0+ 1+",
        "WHOLE ANYINT bf16 @90; 0+ 1+",
        "WHOLE ftz? sat? ANYINT f32; 0+ 1+",
        "ROUND sat? f16|f64 ANYINT; 0+ 1+",
        "ROUND bf16 ANYINT @90; 0+ 1+",
        "ROUND ftz? sat? f32 ANYINT; 0+ 1+",
        "WHOLE? ftz? sat? f32 f32; 0+ 1+",
        "WHOLE? sat? f64 f64; 0+ 1+",
        "WHOLE? sat? f16 f16; 0+ 1+",
        "WHOLE? bf16 bf16 @90; 0+ 1+",
        "ftz? sat? f64 f32; 0+ 1+",
        "ftz? sat? f32 f16; 0+ 1+",
        "sat? f64 f16; 0+ 1+",
        "ROUND? ftz@90? f32 bf16 @80; 0+ 1+",
        "ROUND? f64 bf16 @90; 0+ 1+",
        "ROUND ftz? sat? f32 f64; 0+ 1+",
        "ROUND ftz? sat? f16 f32; 0+ 1+",
        "ROUND sat? f16 f64; 0+ 1+",
        "ROUND ftz? bf16 f32 @80; 0+ 1+",
        "ROUND bf16 f64 @90; 0+ 1+",
        "ROUND? bf16 f16 @90; 0+ 1+",
        "ROUND? f16 bf16 @90; 0+ 1+",
        "rn|rz relu@80? satfinite? f16|bf16@80 f32; 0+ 1+",
        "rn|rz relu? satfinite? f16x2|bf16x2 f32 @80; 0+ 1+ 1+",
        "rna satfinite? tf32 f32 @80; 0+ 1+",
        "rn|rz relu? satfinite@100? tf32 f32 @90; 0+ 1+",
        "rn satfinite relu? FLOAT8 f32 @89; 0+ 1+ 1+",
        "rn satfinite relu? FLOAT8 f16x2 @89; 0+ 1+",
        "rn relu? f16x2 FLOAT8 @89; 0+ 1+",
        "rn satfinite relu? FLOAT6 f32 @100a; 0+ 1+ 1+",
        "rn satfinite relu? FLOAT6 f16x2|bf16x2 @100a; 0+ 1+",
        "rn satfinite relu? FLOAT8 bf16x2 @100a; 0+ 1+",
        "rn relu? f16x2 FLOAT6 @100a; 0+ 1+",
        "rz|rp satfinite? ue8m0x2 f32 @100a; 0+ 1+ 1+",
        "rz|rp satfinite? ue8m0x2 bf16x2 @100a; 0+ 1+",
        "rn bf16x2 ue8m0x2 @100a; 0+ 1+",
        ".pack sat u16|s16 s32; u32 1 1",
        ".pack sat BYTE|NIBBLE|u2|s2 s32 b32; u32 1 1 2",
    ],
    # Memory
    "mov": ["v2|v4? BITS|b128|INT|f32|f64; 0 0", "pred; 0 0"],
    "cvta": [".to? SPACE u64; 0 any"],
    "alloca": ["u32|u64; 0 0 literal?"],
    "stacksave stackrestore": ["u32|u64; 0"],
    "isspacep": ["SPACE; pred any"],
    "ld": [
        f"weak? global? ca|cg|cs|lu|cv|KEEP1? {_LOADS}",
        f"global nc ca|cg|cs|KEEP1? {_LOADS}",
        f"relaxed|acquire SCOPE global? KEEP1? {_LOADS}",
        "weak? SHARED|local|const|PARAM ca|cg|cs|lu|cv? VECTOR? DATA; 0+ address",
        "relaxed|acquire SCOPE SHARED VECTOR? DATA; 0+ address",
        "volatile global? AHEAD? VECTOR? DATA; 0+ address",
        "volatile SHARED|local VECTOR? DATA; 0+ address",
        "mmio relaxed sys global? DATA; 0+ address",
    ],
    "ldu": ["global? v2|v4? DATA; 0+ address"],
    "st": [
        f"weak? global? wb|cg|cs|wt|KEEP1? {_STORES}",
        f"relaxed|release SCOPE global? KEEP1? {_STORES}",
        "weak? SHARED|local|param|param::func wb|cg|cs|wt? VECTOR? DATA; address 0+",
        "relaxed|release SCOPE SHARED VECTOR? DATA; address 0+",
        "volatile global|SHARED|local? VECTOR? DATA; address 0+",
        "mmio relaxed sys global? DATA; address 0+",
    ],
    "atom": [
        *_atomics("relaxed|acquire|release|acq_rel", "0 address 0", "exch b32|b64|b128@90"),
        "relaxed|acquire|release|acq_rel? SCOPE? global|SHARED? cas BITS|b128@90; 0 address 0 0",
    ],
    "red": _atomics("relaxed|release", "address 0"),
    "prefetch": [
        "global|local? L1|L2; address",
        "global? L2::evict_last|L2::evict_normal @80; address",
        "const|param? tensormap @90; address",
    ],
    "prefetchu": ["L1; address"],
    "applypriority": ["global? L2::evict_normal @80; address literal"],
    "createpolicy": [
        ".range global? PRIORITY L2::evict_first|L2::evict_unchanged? b64 @80; 0 address u32 u32",
        ".fractional PRIORITY L2::evict_first|L2::evict_unchanged? b64 @80; 0 f32?",
        ".cvt L2 b64 @80; 0 0",
    ],
    # Control
    "bra": ["uni?; any"],
    "brx": [".idx uni?; ..."],
    "call": ["uni?; ..."],
    "ret": ["uni?;"],
    "exit trap brkpt": [";"],
    "nanosleep": ["u32; 0"],
    "pmevent": ["mask?; literal"],
    "griddepcontrol": ["launch_dependents|wait @90;"],
    "setmaxnreg": ["inc|dec sync aligned u32 @90a; literal"],
    # Cooperation
    "bar": [
        ".cta? sync; u32 u32?",
        ".cta? .arrive; u32 u32",
        ".cta? .red popc u32; 0 u32 any any?",
        ".cta? .red and|or pred; 0 u32 any any?",
        ".warp sync; u32",
    ],
    "barrier": [
        ".cta? sync aligned?; u32 u32?",
        ".cta? .arrive aligned?; u32 u32",
        ".cta? .red popc aligned? u32; 0 u32 any any?",
        ".cta? .red and|or aligned? pred; 0 u32 any any?",
    ],
    "membar": ["cta|gl|sys;", ".proxy alias;"],
    "fence": [
        "sc|acq_rel|acquire@90|release@90? SCOPE;",
        "acquire sync_restrict::shared::cluster cluster @90;",
        "release sync_restrict::shared::cta|mbarrier_init cluster @90;",
        ".proxy alias;",
        ".proxy async PROXIED? @90;",
        ".proxy tensormap::generic release SCOPE @90;",
        ".proxy tensormap::generic acquire SCOPE @90; address literal",
        ".proxy async::generic acquire sync_restrict::shared::cluster cluster PROXIED? @90;",
        ".proxy async::generic release sync_restrict::shared::cta cluster PROXIED? @90;",
    ],
    "shfl": ["sync up|down|bfly|idx b32; 0 0 0 0 u32"],
    "vote": ["sync all|any|uni pred; 0 0 u32", "sync ballot b32; 0 pred u32"],
    "match": ["any|all sync b32|b64; any 0 u32"],
    "redux": [
        "sync add|min|max WORD @80; 0 0 u32",
        "sync LOGIC b32 @80; 0 0 u32",
        "sync min|max abs? NaN? f32 @100a; 0 0 u32",
    ],
    "elect": ["sync @90; any u32"],
    "activemask": ["b32; 0"],
    "mbarrier": [
        ".init CTA? b64 @80; address u32",
        ".inval CTA? b64 @80; address",
        ".pending_count b64 @80; u32 0",
        *_ordered("relaxed", ".expect_tx|complete_tx SHARED? b64 @90; address u32"),
        *_ordered(
            "release|relaxed@90",
            f"{_ARRIVE} SHARED? b64 @80; 0 address u32?",
            f"{_ARRIVE} .expect_tx SHARED? b64 @90; 0 address u32",
        ),
        f"{_ARRIVE} noComplete CTA? b64 @80; 0 address u32",
        f"{_ARRIVE} noComplete release cta CTA? b64 @80; 0 address u32",
        *_ordered(
            "acquire|relaxed@90",
            ".test_wait CTA? b64 @80; pred address 0",
            ".test_wait .parity CTA? b64 @80; pred address u32",
            ".try_wait CTA? b64 @90; pred address 0 u32?",
            ".try_wait .parity CTA? b64 @90; pred address u32 u32?",
        ),
    ],
    # Asynchronous copies
    "cp": [
        ".async ca|cg CTA global HINT? AHEAD? @80; address address literal any? any?",
        ".async .commit_group|wait_all @80;",
        ".async .wait_group @80; literal",
        ".async .mbarrier .arrive noinc? CTA? b64 @80; address",
        f"{_BULK} .commit_group @90;",
        f"{_BULK} .wait_group read? @90; literal",
        f"{_BULK} HINT? OWN|shared::cluster global SIGNAL @90; address address u32 address b64?",
        f"{_BULK} shared::cluster OWN SIGNAL @90; address address u32 address",
        f"{_BULK} HINT? global OWN bulk_group @90; address address u32 b64?",
        f"{_BULK} .prefetch HINT? L2 global @90; address u32 b64?",
        *(
            f".reduce {_BULK} HINT? global OWN bulk_group {how} @90; address address u32 b64?"
            for how in (
                *("LOGIC b32|b64", "inc|dec u32", "add WORD|u64|f32|f64"),
                *("min|max LONG|f16|bf16", "add noftz f16|bf16"),
            )
        ),
        *(
            f".reduce {_BULK} shared::cluster OWN SIGNAL {how} @90; address address u32 address"
            for how in ("LOGIC b32", "inc|dec u32", "add WORD|u64", "min|max WORD")
        ),
        f"{_BULK} .tensor {_TENSOR} OWN|shared::cluster global SIGNAL cta_group::1@100a?;"
        " address address address b64?",
        f"{_BULK} .tensor {_TENSOR} global OWN bulk_group; address address b64?",
        f".reduce {_BULK} .tensor {_TENSOR} global OWN bulk_group REDUCE; address address b64?",
        f"{_BULK} .prefetch .tensor {_TENSOR} L2 global; address b64?",
    ],
    "tensormap": [
        *(
            f".replace tile global|OWN? b1024 @90a {field}"
            for field in (
                "global_address b64; address 1",
                "rank b32; address 1",
                "global_stride b64; address literal 1",
                "box_dim|global_dim|element_stride b32; address literal 1",
                "elemtype|interleave_layout|swizzle_mode|fill_mode b32; address literal",
            )
        ),
        ".cp_fenceproxy global OWN tensormap::generic release SCOPE sync aligned @90;"
        " address address literal",
    ],
    # Tensor cores
    "ldmatrix": ["sync aligned m8n8 x1|x2|x4 trans? CTA? b16; any address"],
    "stmatrix": ["sync aligned m8n8 x1|x2|x4 trans? CTA? b16 @90; address any"],
    "movmatrix": ["sync aligned m8n8 trans b16; b32 b32"],
    "mma": [
        f"sync aligned LAYOUT LAYOUT m8n8k4 f16|f32 f16 f16 f16; {_ALL}",
        f"sync aligned LAYOUT LAYOUT m8n8k4 f32 f16 f16 f32; {_ALL}",
        *(
            f"{_MMA} {form}; {_ALL}"
            for form in (
                "m16n8k8|m16n8k16@80 f16 f16 f16 f16",
                "m16n8k8|m16n8k16@80 f32 f16 f16 f32",
                "m16n8k8|m16n8k16 f32 bf16 bf16 f32 @80",
                "m16n8k4|m16n8k8 f32 tf32 tf32 f32 @80",
                "m16n8k16|m16n8k32 f16 E8 E8 f16 @89",
                "m16n8k16|m16n8k32 f32 E8 E8 f32 @89",
                "m8n8k4|m16n8k4@90|m16n8k8@90|m16n8k16@90 ROUND? f64 f64 f64 f64 @80",
                "m8n8k16|m16n8k16@80|m16n8k32@80 satfinite? s32 BYTE BYTE s32",
                "m8n8k32|m16n8k32@80|m16n8k64@80 satfinite? s32 NIBBLE NIBBLE s32",
                "m8n8k128|m16n8k128@80|m16n8k256@80 xor|and@80 popc s32 b1 b1 s32",
            )
        ),
    ],
    "wmma": [
        *(
            f".load .a|b {_FRAGMENT} {form}; any address u32?"
            for form in ("TILE f16|BYTE|bf16@80", "m16n16k8 tf32 @80", "m8n8k4 f64 @80")
        ),
        *(
            f".load .{matrix} sync aligned global|CTA? {form}; any address u32?"
            for matrix in ("a row", "b col")
            for form in ("m8n8k32 NIBBLE", "m8n8k128 b1")
        ),
        *(f".load .c {_FRAGMENT} {form}; any address u32?" for form in _ACCUMULATORS),
        *(f".store .d {_FRAGMENT} {form}; address any u32?" for form in _ACCUMULATORS),
        f"{_WMMA} TILE f16|f32 f16|f32; {_ALL}",
        f"{_WMMA} TILE f32 bf16 bf16 f32 @80; {_ALL}",
        f"{_WMMA} TILE satfinite? s32 s8 s8 s32; {_ALL}",
        f"{_WMMA} TILE satfinite? s32 u8 u8 s32; {_ALL}",
        f"{_WMMA} m16n16k8 f32 tf32 tf32 f32 @80; {_ALL}",
        f"{_WMMA} m8n8k4 ROUND? f64 f64 f64 f64 @80; {_ALL}",
        f".mma {_MMA} m8n8k32 satfinite? s32 s4 s4 s32; {_ALL}",
        f".mma {_MMA} m8n8k32 satfinite? s32 u4 u4 s32; {_ALL}",
        f".mma {_MMA} m8n8k128 xor|and@80 popc s32 b1 b1 s32; {_ALL}",
    ],
    "wgmma": [
        ".fence|commit_group sync aligned @90a;",
        ".wait_group sync aligned @90a; literal",
        f"{_wide(16)} f16|f32 f16 f16; any any u64 pred literal literal literal literal?",
        f"{_wide(16)} f32 bf16 bf16; any any u64 pred literal literal literal literal?",
        f"{_wide(8)} f32 tf32 tf32; any any u64 pred literal literal",
        f"{_wide(32)} f16|f32 E8 E8; any any u64 pred literal literal",
        f"{_wide(32, _WIDTHS)} satfinite? s32 BYTE BYTE; any any u64 pred",
        f"{_wide(256, _WIDTHS)} and popc s32 b1 b1; any any u64 pred",
    ],
}
OPCODES = frozenset(opcode for opcodes in _FORMS for opcode in opcodes.split())

_TYPE = re.compile(r"pred|[bus]\d+(x2)?|[bt]?f\d\d(x2)?|u?e\dm\d(x2)?")
_KEEP_THEIR_ORDER = (_TYPE, re.compile(r"global|shared.*"), re.compile(r"row|col"))


class Architecture(NamedTuple):
    sm: int = 0
    is_specific: bool = False  # as sm_90a is

    def __str__(self) -> str:
        return f"sm_{self.sm}{'a' * self.is_specific}"


class Slot(NamedTuple):
    modifiers: dict[str, Architecture]
    is_optional: bool
    is_name: bool


class Form(NamedTuple):
    slots: list[Slot]
    operands: list[str]
    needs: Architecture

    def match(self, modifiers: tuple[str, ...]) -> Architecture | None:
        """The oldest architecture that has these modifiers, if they fill the slots."""
        free, needs = dict(enumerate(self.slots)), self.needs
        last = dict.fromkeys(_KEEP_THEIR_ORDER, -1)
        rest = list(modifiers)
        for place, slot in enumerate(self.slots):
            if slot.is_name and rest and rest[0] in slot.modifiers:
                needs = max(needs, free.pop(place).modifiers[rest.pop(0)])
        for modifier in rest:
            family = next((family for family in last if family.fullmatch(modifier)), None)
            after = last[family] if family else -1
            open_ = (i for i in free if i > after and not free[i].is_name)
            index = next((i for i in open_ if modifier in free[i].modifiers), None)
            if index is None:
                return None
            needs = max(needs, free.pop(index).modifiers[modifier])
            last |= {family: index} if family else {}
        return needs if all(slot.is_optional for slot in free.values()) else None


@cache
def types_among(modifiers: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(modifier for modifier in modifiers if _TYPE.fullmatch(modifier))


def _architecture(text: str) -> Architecture:
    return Architecture(int(text.rstrip("a") or 0), text.endswith("a"))


def _choices(text: str) -> Iterator[tuple[str, Architecture]]:
    for choice in text.split("|"):
        name, _, needs = choice.partition("@")
        if name in _SETS:
            yield from _choices(_SETS[name])
        else:
            yield name, _architecture(needs)


def _form(text: str) -> Form:
    words, operands = (part.split() for part in text.split(";"))
    needs = max((_architecture(w[1:]) for w in words if w[0] == "@"), default=Architecture())
    slots = [
        Slot(dict(_choices(w.strip(".?"))), w[-1] == "?", w[0] == ".") for w in words if w[0] != "@"
    ]
    return Form(slots, operands, needs)


@cache
def forms_of(opcode: str) -> list[Form]:
    rows = (forms for opcodes, forms in _FORMS.items() if opcode in opcodes.split())
    return [_form(text) for forms in rows for text in forms]
