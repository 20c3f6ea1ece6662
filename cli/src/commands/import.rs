use anyhow::{Result, bail};
use clap::Args;
use std::{
    io::Write,
    path::{Path, PathBuf},
};

use crate::{
    import::{self, Imported, Lines, Note, Severity, properties},
    pipeline_file::read_bytes,
};

/// Turn Flume and Fluentd configurations into pipelines, one for each agent
#[derive(Args)]
#[command(
    after_help = "Each setting that is not carried over as it was is named on standard error, and in the pipeline's comments.\nIt exits with 1 where events would be dropped or misrouted. Variables are taken from this command's environment.\n\nExamples:\n  millrace import flume.conf > pipelines.yaml\n  millrace import flume.conf --agent a1 > a1.yaml\n  millrace import td-agent.conf | millrace check -f -"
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
        let mut printed = Vec::new();
        let mut failures = 0;
        let mut need_work = 0;
        for path in &self.files {
            let (mut notes, lines) = self.import_file(path, &mut printed)?;
            notes.sort_by_key(|note| (!note.is_failure(), note.line));
            failures += notes.iter().filter(|note| note.is_error()).count();
            need_work += notes.iter().filter(|note| note.severity == Severity::NeedsWork).count();
            for note in notes {
                let (file, line) = lines.find(note.line);
                eprintln!("{}:{line}: {note}", file.map_or(path.as_path(), Path::new).display());
            }
        }
        if failures > 0 {
            bail!("{} imported, and {failures} not", printed.len());
        }
        if need_work > 0 {
            bail!("as it is, events would be dropped or misrouted; see the lines that say \"needs work\"");
        }
        if printed.is_empty()
            && let Some(name) = self.agent
        {
            bail!("there is no agent {name}");
        }
        Ok(())
    }

    /// Prints the file's pipelines, and adds their names to `printed`.
    fn import_file(&self, path: &Path, printed: &mut Vec<String>) -> Result<(Vec<Note>, Lines)> {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = file.split('.').next().unwrap_or_default();
        let text = properties::decode(&read_bytes(path)?);
        let Imported { mut drafts, mut notes, lines } = import::import(&text, stem, path.parent().unwrap_or(path));
        if drafts.is_empty() && !notes.iter().any(Note::is_error) {
            notes.push(Note::error(1, "there is no Flume agent here, and no Fluentd directive"));
        }
        if let Some(agent) = &self.agent {
            drafts.retain(|draft| draft.name == import::pipeline_name(agent));
        }
        for mut draft in drafts {
            if printed.contains(&draft.name) {
                draft.name += &format!("-{}", printed.len() + 1);
            }
            match draft.render(&file, &lines) {
                Ok(text) => {
                    let separator = if printed.is_empty() { "" } else { "---\n" };
                    write!(std::io::stdout(), "{separator}{text}")?;
                    printed.push(draft.name);
                }
                Err(error) => notes.push(error),
            }
            notes.extend(draft.notes);
        }
        Ok((notes, lines))
    }
}
