//! How figures are put for people.

use millrace_crds::report::ThrottledPod;
use std::fmt;

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

pub fn table<const N: usize>(
    f: &mut fmt::Formatter,
    heading: [&str; N],
    body: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    let mut rows = vec![heading.map(String::from)];
    rows.extend(body);
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    writeln!(f)?;
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        writeln!(f, "{}", line.trim_end())?;
    }
    Ok(())
}

/// `largest` are some of the `count` pods that are throttled.
pub fn floods(f: &mut fmt::Formatter, largest: &[ThrottledPod], count: u64) -> fmt::Result {
    for pod in largest {
        let unread = size(pod.unread_bytes);
        writeln!(f, "\n  ! {pod} floods: it writes faster than a sink takes events, and has {unread} unread")?;
    }
    match count.saturating_sub(largest.len() as u64) {
        0 => Ok(()),
        more => writeln!(f, "\n  ! {more} more pods are throttled"),
    }
}
