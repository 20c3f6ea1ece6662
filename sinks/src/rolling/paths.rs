//! Folders and file names that are made from events' fields.

use jiff::tz::TimeZone;
use millrace_crds::{
    FileCompression, FileFormat, RollingFiles,
    validation::{At, Checked, Problem, require},
};
use millrace_event::time::{self, SECOND};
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

/// Turns an event's time into the one whose clock time in UTC goes into names.
#[derive(Clone)]
pub struct NameTime {
    zone: Option<TimeZone>,
    round: Option<i64>,
}

impl NameTime {
    pub fn new(config: &RollingFiles) -> Result<Self, Problem> {
        let round = config.round.map(|span| span.0.as_secs().min(u32::MAX.into()) as i64 * SECOND);
        require(round != Some(0), "round", "must be at least 1s")?;
        let is_absolute =
            |field: &str| [&config.path, &config.file_prefix].iter().any(|it| it.replace("%%", "").contains(field));
        let message = "cannot go with %s, %z or %Z in a name";
        require(config.zone.is_none() || !["%s", "%z", "%:z", "%Z"].into_iter().any(is_absolute), "zone", message)?;
        Ok(Self { zone: config.zone.as_deref().map(time::zone).transpose().at("zone")?, round })
    }

    #[inline]
    pub fn of(&self, time: i64) -> i64 {
        let offset = self.zone.as_ref().map_or(0, |zone| zone.to_offset(time::timestamp(time)).seconds());
        let local = time.saturating_add(i64::from(offset) * SECOND).max(0);
        let Some(round) = self.round else { return local };
        let unit = [60, 3600, 86_400].into_iter().map(|seconds| seconds * SECOND).find(|&unit| round <= unit);
        local - unit.map_or(local, |unit| local % unit) % round
    }
}

pub fn validate(config: &RollingFiles) -> Checked {
    let RollingFiles { path, file_prefix: prefix, file_suffix, roll, .. } = config;
    NameTime::new(config)?;
    let is_gzipped_parquet = (config.format, config.compression) == (FileFormat::Parquet, FileCompression::Gzip);
    require(!is_gzipped_parquet, "compression", "cannot be gzip, as Parquet is always written with zstd")?;
    require(roll.idle.is_none_or(|idle| !idle.0.is_zero()), "roll.idle", "must be more than 0s")?;
    let is_plain = |suffix: &String| suffix.len() <= 32 && !suffix.contains(['/', ':', '\0']);
    require(file_suffix.iter().all(is_plain), "fileSuffix", "must be up to 32 bytes without / or :")?;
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
