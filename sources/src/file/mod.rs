//! Log files. The collector's tailer reads them.

pub mod glob;

/// An encoding by any of its usual names.
pub fn encoding(name: &str) -> Result<&'static encoding_rs::Encoding, String> {
    let spellings = [
        name.to_owned(),
        name.replace('_', "-"),
        name.replace(['-', '_'], ""),
        name.to_lowercase().replace("utf16", "utf-16"),
    ];
    let found = spellings.iter().find_map(|label| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| {
        format!("{name:?} is not an encoding; some are utf-8, utf-16le, utf-16be, gbk, shift_jis and latin1")
    })
}
