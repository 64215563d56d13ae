"""Add-ons that watch a kernel run. A plain launch pays for none of them."""
