//! Turns Flume and Fluentd configurations into pipelines.
//!
//! Either syntax is read into flat `settings`, which know their lines and whether they were used. A translator
//! takes what it understands into a `draft`. Whatever it did not take is reported, so nothing is dropped silently.

mod aws;
mod draft;
mod fluentd;
mod flume;
mod kafka;
mod note;
pub mod properties;
mod settings;
mod syntax;

pub use draft::{Draft, pipeline_name};
pub use note::{Lines, Note, Severity};

use std::path::Path;

/// The pipelines of one file, and notes on the lines that belong to none.
pub struct Imported {
    pub drafts: Vec<Draft>,
    pub notes: Vec<Note>,
    pub lines: Lines,
}

/// `name` is for a Fluentd configuration's pipeline, which has none of its own, and `folder` for the files that it includes.
pub fn import(text: &str, name: &str, folder: &Path) -> Imported {
    let is_directive = |line: &str| line.trim_start().starts_with('<') || line.trim_start().starts_with("@include");
    let is_agent = |line: &str| line.split('=').next().is_some_and(|key| key.trim_end().ends_with(".channels"));
    let lines = || text.split(['\n', '\r']);
    if lines().any(is_directive) && !lines().any(is_agent) {
        fluentd::import(text, name, folder)
    } else {
        flume::import(text)
    }
}
