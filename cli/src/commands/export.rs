use anyhow::Result;
use clap::{Args, Subcommand};
use std::io::Write;

/// Print files for other tools
#[derive(Args)]
pub struct Export {
    #[command(subcommand)]
    what: What,
}

#[derive(Subcommand)]
enum What {
    /// The CustomResourceDefinition of LogPipeline
    Crd,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let text = match self.what {
            What::Crd => millrace_crds::yaml::crd(),
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}
