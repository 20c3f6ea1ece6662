//! Folders and file names that are made from events' fields.

use millrace_crds::{
    RollingFiles,
    validation::{At, Checked, require},
};
use millrace_transform::template::{Piece, Template};

use crate::naming::shorten;

const LONGEST_PATH_PART: usize = 100;

/// Appends a field's value as part of a file's or folder's name: never a separator, a parent, or hidden.
pub fn write_path_part(out: &mut Vec<u8>, value: &[u8]) {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    if value.first().is_some_and(u8::is_ascii_alphanumeric)
        && value.len() <= LONGEST_PATH_PART
        && value.iter().all(is_plain)
    {
        return out.extend_from_slice(value);
    }
    let is_forbidden = |character: char| character.is_control() || "/\\:*?[]{}".contains(character);
    let mut part = String::from_utf8_lossy(value).replace(is_forbidden, "_");
    if part.is_empty() {
        part = "unknown".into();
    } else if part.starts_with(['.', '_']) {
        part.insert(0, 'x');
    }
    shorten(&mut part, LONGEST_PATH_PART);
    out.extend_from_slice(part.as_bytes());
}

/// The folder that every result of a path's template is in.
pub fn fixed_folder(path: &Template) -> String {
    let mut pieces = path.pieces();
    let fixed = match (pieces.next(), pieces.next()) {
        (Some(Piece::Literal(whole)), None) => return whole.trim_end_matches('/').into(),
        (Some(Piece::Literal(text) | Piece::Time(text)), _) => text.split('%').next().unwrap_or_default(),
        _ => "",
    };
    fixed[..fixed.rfind('/').unwrap_or(0)].into()
}

pub fn validate(RollingFiles { path, file_prefix: prefix, .. }: &RollingFiles) -> Checked {
    let template = Template::new(path).at("path")?;
    let folder = template.example("x");
    let base = fixed_folder(&template);
    require(
        !base.trim_matches('/').is_empty(),
        "path",
        "must begin with a folder that has no field or time in its name",
    )?;
    require(
        !folder[base.len()..].split('/').any(|part| part == ".."),
        "path",
        "must not go up with .. after a field or a time",
    )?;
    require(
        !folder.is_empty() && !folder.starts_with('~') && !folder.contains('\0'),
        "path",
        "must be a folder's whole path",
    )?;
    let name = Template::new(prefix).at("filePrefix")?.example("x");
    let is_plain =
        !name.is_empty() && name.len() <= 128 && !name.contains(['/', ':', '\0']) && !name.starts_with(['.', '_']);
    require(
        is_plain,
        "filePrefix",
        "must be 1 to 128 bytes without / or :, and not begin with . or _, which hide a file",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_cannot_leave_their_folder() {
        for (value, expected) in [
            ("..", "x.."),
            ("../../etc", "x.._.._etc"),
            ("/", "x_"),
            ("", "unknown"),
            ("浙江", "浙江"),
            ("a\0b", "a_b"),
        ] {
            let mut out = Vec::new();
            write_path_part(&mut out, value.as_bytes());
            assert_eq!(out, expected.as_bytes());
        }
    }
}
