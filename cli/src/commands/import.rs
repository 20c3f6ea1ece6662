use anyhow::{Result, bail};
use clap::Args;
use std::{io::Write, path::PathBuf};

use crate::{
    import::{self, Weight, properties},
    pipeline_file::read_bytes,
};

/// Turn Flume and Fluentd configurations into pipelines, one for each agent
#[derive(Args)]
#[command(
    after_help = "Each setting that is not carried over as it was is named on standard error, and in the pipeline's comments.\n\nExamples:\n  millrace import flume.conf > pipelines.yaml\n  millrace import flume.conf --agent a1 > a1.yaml\n  millrace import td-agent.conf | millrace check -f -"
)]
pub struct Import {
    /// Flume properties or a Fluentd configuration; - for standard input
    #[arg(required = true, value_name = "CONFIG")]
    files: Vec<PathBuf>,
    /// Only this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let mut names = Vec::new();
        let mut failures = 0;
        let wanted = self.agent.as_ref().map(|name| import::Draft::new(name, 0).name);
        for path in &self.files {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            let imported =
                import::import(&properties::decode(&read_bytes(path)?), file.split('.').next().unwrap_or_default());
            let mut notes = imported.notes;
            if imported.drafts.is_empty() && notes.iter().all(|note| note.weight != Weight::Error) {
                notes.push(import::Note {
                    line: 1,
                    weight: Weight::Error,
                    text: "there is no Flume agent here, and no Fluentd directive".into(),
                });
            }
            for mut draft in
                imported.drafts.into_iter().filter(|draft| wanted.as_ref().is_none_or(|name| *name == draft.name))
            {
                if names.contains(&draft.name) {
                    draft.name += &format!("-{}", names.len() + 1);
                }
                match draft.render(&file) {
                    Ok(text) => {
                        write!(std::io::stdout(), "{}{text}", if names.is_empty() { "" } else { "---\n" })?;
                        names.push(draft.name);
                    }
                    Err(error) => notes.push(error),
                }
                notes.extend(draft.notes);
            }
            notes.sort_by_key(|note| (note.weight == Weight::Error, note.line));
            failures += notes.iter().filter(|note| note.weight == Weight::Error).count();
            notes.iter().for_each(|note| eprintln!("{}:{note}", path.display()));
        }
        match (failures, self.agent) {
            (0, Some(name)) if names.is_empty() => bail!("there is no agent {name}"),
            (0, _) => Ok(()),
            _ => bail!("{} imported, and {failures} not", names.len()),
        }
    }
}
