//! The `millrace` binary: argument parsing, and the commands that people type.

mod cluster;
mod commands;
mod export;
mod import;
mod logging;
mod pipeline_file;
mod process;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::{io::Write, process::ExitCode};

use commands::*;

/// Collects the logs of Kubernetes pods, parses them, and delivers them through restarts and outages.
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
    Agent(agent::Agent),
    Aggregator(aggregator::Aggregator),
    Operator(operator::Operator),
    Check(check::Check),
    Test(test::Test),
    Send(send::Send),
    Import(commands::import::Import),
    Status(status::Status),
    Why(why::Why),
    Tap(tap::Tap),
    Replay(replay::Replay),
    Export(commands::export::Export),
    /// Print a shell's completions
    #[command(
        after_help = "Examples:\n  source <(millrace completions bash)\n  millrace completions fish > ~/.config/fish/completions/millrace.fish"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

fn main() -> ExitCode {
    let is_plugin =
        std::env::args_os().next().is_some_and(|program| program.to_string_lossy().ends_with("kubectl-millrace"));
    let matches = Arguments::command().bin_name(if is_plugin { "kubectl millrace" } else { "millrace" }).get_matches();
    let Arguments { command, log_level } = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging::start(log_level);
    if matches!(command, Command::Run(_) | Command::Agent(_) | Command::Aggregator(_) | Command::Operator(_)) {
        millrace_common::memory::fit_allocator_to_limit();
    }
    if matches!(command, Command::Run(_) | Command::Agent(_) | Command::Aggregator(_) | Command::Sidecar(_)) {
        millrace_common::memory::keep_freed_buffers();
    }
    if matches!(command, Command::Run(_) | Command::Aggregator(_) | Command::Replay(_)) {
        millrace_kerberos::prepare_process();
    }
    let result = match command {
        Command::Run(command) => command.run(),
        Command::Sidecar(command) => command.run(),
        Command::Agent(command) => command.run(),
        Command::Aggregator(command) => command.run(),
        Command::Operator(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Test(command) => command.run(),
        Command::Send(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Why(command) => command.run(),
        Command::Tap(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "millrace", &mut script);
            std::io::stdout().write_all(&script).map_err(Into::into)
        }
    };
    match result {
        // Whoever read our output has seen enough, as `head` does.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", millrace_common::error_chain(error.as_ref()));
            ExitCode::FAILURE
        }
        Ok(()) => ExitCode::SUCCESS,
    }
}
