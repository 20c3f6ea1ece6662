//! Files for other tools, made from a pipeline or from the schema.

pub mod duckdb;
pub mod hive;
pub mod kibana;
pub mod reference;
pub mod schema;
