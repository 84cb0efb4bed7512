# The kernel cache hashes its keys with xxHash, and tells builds apart by the linker's build id.
rushlight_require_header(XXHASH_INCLUDE_DIR xxhash.h libxxhash-dev)
target_link_options(rushlight PRIVATE LINKER:--build-id)
