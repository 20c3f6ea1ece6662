//! Numbered lines, and the check that each arrived once.

use std::ops::Range;

const MAX_EXAMPLES: usize = 10;

/// `line 7`, one to a line.
pub fn numbered(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

/// What arrived against what was written. It compares sets, so that a doubled line cannot hide a lost one.
#[derive(Debug, Default, PartialEq)]
pub struct LineCheck {
    pub lost: usize,
    pub doubled: usize,
    /// Lines that were never written.
    pub damaged: usize,
    pub examples: Vec<String>,
}

impl LineCheck {
    /// `number` says which of the `count` written lines a line is, if it is exactly one of them.
    pub fn of<S: AsRef<str>>(
        count: usize,
        lines: impl IntoIterator<Item = S>,
        number: impl Fn(&str) -> Option<usize>,
    ) -> Self {
        let mut check = Self::default();
        let mut arrivals = vec![0; count];
        for line in lines {
            match number(line.as_ref()).and_then(|number| arrivals.get_mut(number)) {
                Some(times) => *times += 1,
                None => {
                    check.damaged += 1;
                    check.add_example(format!("damaged: {:.200}", line.as_ref()));
                }
            }
        }
        let mut first = 0;
        for run in arrivals.chunk_by(|left, right| left == right) {
            let times = run[0];
            match times {
                0 => check.lost += run.len(),
                1 => {}
                _ => check.doubled += run.len(),
            }
            if times != 1 {
                check.add_example(format!("lines {:?}: {times} times", first..first + run.len()));
            }
            first += run.len();
        }
        check
    }

    /// For the lines of [`numbered`].
    pub fn of_numbered<S: AsRef<str>>(count: usize, lines: impl IntoIterator<Item = S>) -> Self {
        Self::of(count, lines, |line| line.strip_prefix("line ")?.parse().ok())
    }

    fn add_example(&mut self, example: String) {
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(example);
        }
    }

    pub fn each_once(self) -> Result<(), String> {
        crate::equal(self, Self::default())
    }

    pub fn each_at_least_once(self) -> Result<(), String> {
        if self.lost == 0 && self.damaged == 0 { Ok(()) } else { Err(format!("{self:?}")) }
    }
}

#[cfg(test)]
mod tests {
    use super::LineCheck;

    #[test]
    fn a_doubled_line_does_not_hide_a_lost_one() {
        let check = LineCheck::of_numbered(4, ["line 0", "line 0", "line 3", "line 4", "li"]);
        assert_eq!([check.lost, check.doubled, check.damaged], [2, 1, 2]);
    }
}
