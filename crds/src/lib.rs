//! The `LogPipeline` resource: its types, their defaults and the CRD generated from them.
//!
//! Doc comments on the types become the descriptions that `kubectl explain` prints.

mod component;
mod condition;
mod credential;
mod hbase;
mod injection;
mod listener;
mod pipeline;
pub mod report;
mod rolling;
mod sink;
mod source;
mod status;
mod transform;
mod units;
pub mod validation;
mod workload;
pub mod yaml;

pub use condition::*;
pub use credential::*;
pub use hbase::*;
pub use injection::*;
pub use listener::*;
pub use pipeline::*;
pub use rolling::*;
pub use sink::*;
pub use source::*;
pub use status::*;
pub use transform::*;
pub use units::*;
pub use workload::*;

/// The names of sources and sinks, which also appear in file names and metric labels.
pub const NAME_PATTERN: &str = "^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$";

/// Declares the kinds of a struct that has one optional field per kind, exactly one of them set.
macro_rules! kinds {
    ($holder:ident => $kind:ident { $($field:ident $name:literal => $variant:ident($type:ty)),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug)]
        pub enum $kind<'a> { $($variant(&'a $type)),+ }

        impl $kind<'_> {
            /// The kind as it is spelled in a pipeline.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant(_) => $name),+ }
            }
        }

        impl $holder {
            /// The kinds as they are spelled in a pipeline.
            pub const KINDS: &[&str] = &[$($name),+];

            /// The kind that is set, or `None` unless there is exactly one.
            pub fn kind(&self) -> Option<$kind<'_>> {
                let mut set = [$(self.$field.as_ref().map($kind::$variant)),+].into_iter().flatten();
                set.next().filter(|_| set.next().is_none())
            }

            fn exactly_one_kind(schema: &mut schemars::Schema) {
                let tests = Self::KINDS.iter().map(|kind| format!("has(self.{kind})"));
                let rule = format!("[{}].exists_one(isSet, isSet)", tests.collect::<Vec<_>>().join(", "));
                let message = format!("needs exactly one of: {}", Self::KINDS.join(", "));
                let rules = serde_json::json!([{"rule": rule, "message": message}]);
                schema.insert("x-kubernetes-validations".into(), rules);
            }
        }
    };
}
pub(crate) use kinds;
