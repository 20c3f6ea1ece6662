//! Makes each value findable, although a store gives a field one type, and an index a limited number of fields.
//!
//! The `rules` choose types that take most values. `fields` is the sink's copy of an index's mapping, against which
//! the encoder checks each event. The few that have a new field, or a value that would not be found, go through `fit`.

mod budget;
mod fields;
mod fit;
mod labels;
pub mod rules;
mod value;

pub use budget::Budget;
pub use fields::Fields;
pub use fit::{Fitter, Misfit};
pub use labels::write_pod;
pub use rules::Rules;

/// The store's own fields, which no document may have.
pub const STORE_FIELDS: &[&[u8]] = &[
    b"_id",
    b"_index",
    b"_type",
    b"_source",
    b"_routing",
    b"_version",
    b"_seq_no",
    b"_primary_term",
    b"_ignored",
    b"_field_names",
    b"_doc_count",
    b"_size",
    b"_tier",
    b"_nested_path",
    b"_data_stream_timestamp",
    b"_feature",
];

#[cfg(test)]
mod tests;
