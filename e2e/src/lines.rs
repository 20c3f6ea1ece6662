use std::ops::Range;

/// `line 7`, one to a line.
pub fn numbered(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

/// Compares sets, so that a doubled line cannot hide a lost one.
#[derive(Debug, Default, PartialEq)]
pub struct Census {
    pub lost: usize,
    pub doubled: usize,
    /// Lines that were never written.
    pub damaged: usize,
    pub examples: Vec<String>,
}

impl Census {
    /// `number` says which of the `count` written lines a line is, if it is exactly one of them.
    pub fn of<S: AsRef<str>>(
        count: usize,
        lines: impl IntoIterator<Item = S>,
        number: impl Fn(&str) -> Option<usize>,
    ) -> Self {
        let mut census = Self::default();
        let mut times = vec![0; count];
        for line in lines {
            match number(line.as_ref()).and_then(|number| times.get_mut(number)) {
                Some(times) => *times += 1,
                None => {
                    census.damaged += 1;
                    census.examples.extend((census.damaged < 4).then(|| format!("damaged: {:.200}", line.as_ref())));
                }
            }
        }
        census.lost = times.iter().filter(|&&it| it == 0).count();
        census.doubled = times.iter().filter(|&&it| it > 1).count();
        let wrong =
            times.iter().enumerate().filter(|(number, it)| **it != 1 && (*number == 0 || times[number - 1] != **it));
        census.examples.extend(wrong.take(6).map(|(number, times)| format!("from line {number}: {times} times")));
        census
    }

    /// For the lines of [`numbered`].
    pub fn of_numbered<S: AsRef<str>>(count: usize, lines: impl IntoIterator<Item = S>) -> Self {
        Self::of(count, lines, |line| line.strip_prefix("line ")?.parse().ok())
    }

    pub fn each_once(self) -> Result<(), String> {
        crate::equal(self, Self::default())
    }
}
