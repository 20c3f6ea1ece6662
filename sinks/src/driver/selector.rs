use millrace_crds::{
    When,
    report::HostCounts,
    validation::{At, Problem},
};
use millrace_event::{Event, avro::Malformed, batch::Batch};
use millrace_transform::{BatchKey, Condition, Disposition, Processor};

/// What lies between the queue and one sink: the pipeline's transforms, and then the sink's `when`.
#[derive(Clone)]
pub struct Selector {
    processor: Processor,
    when: Option<Condition>,
}

impl Selector {
    pub fn new(processor: Processor, when: Option<&When>) -> Result<Self, Problem> {
        Ok(Self { processor, when: when.map(Condition::new).transpose().at("when")? })
    }

    pub(super) fn passes_all_unchanged(&self) -> bool {
        self.when.is_none() && !self.processor.has_steps()
    }

    /// That of the last batch.
    pub(super) fn host(&self) -> &str {
        &self.processor.envelope().host
    }

    /// Shows `visit` each event that is for the sink, with its place in the batch. Damage ends the batch early.
    /// `key` is given only the first time.
    #[inline]
    pub(super) fn select(
        &mut self,
        key: Option<BatchKey>,
        batch: &Batch,
        counts: &mut HostCounts,
        mut visit: impl FnMut(&mut Event, u64),
    ) -> Result<(), Malformed> {
        let mut place = 0;
        let mut count = |event: &mut Event, disposition| {
            match disposition {
                Disposition::Dropped(transform) => *counts.dropped.entry(transform).or_default() += 1,
                Disposition::Kept if !self.when.as_mut().is_none_or(|when| when.admits(event)) => counts.unwanted += 1,
                Disposition::Kept => {
                    counts.passed += 1;
                    visit(event, place);
                }
            }
            place += 1;
        };
        // One copy of the steps' code serves every sink and every way to them.
        let count: &mut dyn FnMut(&mut Event, Disposition) = &mut count;
        match key {
            Some(key) => self.processor.process_first(key, batch, count),
            None => self.processor.process_again(batch, count),
        }
    }
}
