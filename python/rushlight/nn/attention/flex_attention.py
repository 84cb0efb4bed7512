"""Flexible attention exists only so that imports succeed."""

from rushlight._unsupported import unsupported

AuxRequest = unsupported("nn.attention.flex_attention.AuxRequest")
BlockMask = unsupported("nn.attention.flex_attention.BlockMask")
create_block_mask = unsupported("nn.attention.flex_attention.create_block_mask")
flex_attention = unsupported("nn.attention.flex_attention.flex_attention")

_DEFAULT_SPARSE_BLOCK_SIZE = 128
