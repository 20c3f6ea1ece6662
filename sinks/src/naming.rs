/// Cuts `name` to `limit` bytes, ending it with a hash of the whole so that long names stay apart.
pub fn shorten(name: &mut String, limit: usize) {
    if name.len() > limit {
        let hash = format!("-{:08x}", crc32fast::hash(name.as_bytes()));
        name.truncate(name.floor_char_boundary(limit - hash.len()));
        *name += &hash;
    }
}
