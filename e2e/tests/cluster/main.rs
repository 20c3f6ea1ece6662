//! The chart, the operator and real pods, with a real OpenSearch behind a proxy that can be closed.

mod admission;
mod commands;
mod main_path;
mod monitoring;
mod operation;
mod operator;
mod scripts;
mod tenant;
mod upgrade;
mod volumes;
