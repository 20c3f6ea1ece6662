//! Reads Prometheus's text format.

/// The sum of the series that `selector` picks: a name, and then any number of `label="value"`, with spaces between.
///
/// It is an error if there are none. Were that 0, a test that wants 0 would pass on a metric that is gone or misspelt.
pub fn sum(exposition: &str, selector: &str) -> Result<u64, String> {
    let (name, labels) = selector.split_once(' ').unwrap_or((selector, ""));
    let mut total = None;
    for series in exposition.lines().filter_map(|line| line.strip_prefix(name)) {
        let is_whole_name = series.starts_with(['{', ' ']);
        if is_whole_name && labels.split(' ').all(|label| series.contains(label)) {
            let (_, value) = series.rsplit_once(' ').unwrap();
            *total.get_or_insert(0.0) += value.parse::<f64>().unwrap();
        }
    }
    total.map(|total| total as u64).ok_or_else(|| format!("there is no series {selector}"))
}

#[cfg(test)]
mod tests {
    use super::sum;

    const EXPOSITION: &str = "# TYPE lost counter\nlost{sink=\"a\"} 0\nlost{sink=\"b\"} 2\nlost_bytes 40\n";

    #[test]
    fn the_chosen_series_are_added_up() {
        assert_eq!(sum(EXPOSITION, "lost"), Ok(2));
        assert_eq!(sum(EXPOSITION, "lost sink=\"a\""), Ok(0));
        assert_eq!(sum(EXPOSITION, "lost_bytes"), Ok(40));
    }

    #[test]
    fn a_missing_series_is_not_zero() {
        for selector in ["found", "los", "lost sink=\"c\""] {
            assert_eq!(sum(EXPOSITION, selector), Err(format!("there is no series {selector}")));
        }
    }
}
