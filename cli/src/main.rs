//! The `millrace` binary: argument parsing, and the commands that people type.

mod commands;
mod import;
mod logging;
mod pipeline_file;
mod process;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

use commands::*;

/// A log pipeline for Kubernetes that loses no line and doubles none.
#[derive(Parser)]
#[command(name = "millrace", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How much of Millrace's own log goes to standard error: error, warn, info or debug
    #[arg(long, global = true, env = "MILLRACE_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Sidecar(sidecar::Sidecar),
    Aggregator(aggregator::Aggregator),
    Operator(operator::Operator),
    Check(check::Check),
    Test(test::Test),
    Send(send::Send),
    Replay(replay::Replay),
    Export(export::Export),
}

fn main() -> ExitCode {
    let Arguments { command, log_level } = Arguments::parse();
    logging::start(log_level);
    let result = match command {
        Command::Run(command) => command.run(),
        Command::Sidecar(command) => command.run(),
        Command::Aggregator(command) => command.run(),
        Command::Operator(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Test(command) => command.run(),
        Command::Send(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Export(command) => command.run(),
    };
    match result {
        // Whoever read our output has seen enough, as `head` does.
        Err(error)
            if error.downcast_ref().is_some_and(|it: &std::io::Error| it.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", millrace_engine::explain(error.as_ref()));
            ExitCode::FAILURE
        }
        Ok(()) => ExitCode::SUCCESS,
    }
}
