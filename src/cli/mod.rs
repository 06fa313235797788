//! The command line: thin faces on the library's functions.

mod console;
mod context;
mod demo;
mod eval;
mod identity;
mod init;
mod laptop;
mod lint;
mod listed;
mod login;
pub mod output;
mod policy;
mod probe;
mod records;
mod remote;
mod serve;
mod signals;
mod state;
mod target;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use context::Context;
pub use listed::Listed;
pub use probe::Probe;
pub use target::UpstreamArgs;

/// A transparent MCP gateway: every call logged, irreversible ones approved by a person, results and rates bounded.
#[derive(Parser)]
#[command(name = "tidegate", version)]
struct Cli {
    /// The config file [default: ./tidegate.yaml if there is one, but never for `run`]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
    /// Act on the gateway at this admin URL, with the key in TIDEGATE_KEY (keys, approvals, grants, freeze, log)
    #[arg(long, global = true, value_name = "URL", display_order = 101)]
    gateway: Option<url::Url>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Try Tidegate: a sample server, the gateway and the console, on temporary state
    Demo(demo::Args),
    /// Write a commented starting config
    Init(init::Args),
    /// Run the gateway
    Serve(serve::Args),
    /// Open the console, signed in by a one-time link
    Console(console::Args),
    #[command(flatten)]
    Laptop(laptop::Command),
    #[command(flatten)]
    State(state::Command),
    #[command(flatten)]
    Records(records::Command),
    #[command(flatten)]
    Policy(policy::Command),
    /// Check a tool list as a model will read it
    Lint(lint::Args),
    /// Test whether a model picks the right tool and arguments, and whether a change helped
    Eval(Box<eval::Args>),
    /// Sign in to an upstream that uses OAuth
    Login(login::Args),
    /// Replace the key that signs the identities which upstreams are sent
    RotateIdentity(identity::Args),
    /// Print the JSON Schema of the config file, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// The commands and their flags, from which the manual's page of commands is written.
pub fn definition() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // On one core, a scheduler that can share work among threads is all cost.
    let mut runtime = match std::thread::available_parallelism() {
        Ok(cores) if cores.get() > 1 && matches!(cli.command, Command::Serve(_)) => {
            tokio::runtime::Builder::new_multi_thread()
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let result = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        // A read of standard input can't be interrupted, so don't wait for one.
        runtime.shutdown_background();
        result
    });
    crate::telemetry::flush_log();
    result.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        output::note(format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    if cli.gateway.is_some() && !matches!(cli.command, Command::State(_) | Command::Records(records::Command::Log(_))) {
        let cause = "--gateway is only for keys, approvals, grants, freeze, unfreeze and log";
        Cli::command().error(clap::error::ErrorKind::ArgumentConflict, cause).exit();
    }
    let context = Context::new(cli.config, cli.gateway.map(remote::Remote::new).transpose()?);
    let result = match cli.command {
        Command::Demo(args) => demo::run(args).await,
        Command::Init(args) => init::run(args, &context),
        Command::Serve(args) => serve::run(args, &context).await,
        Command::Console(args) => console::run(args, &context).await,
        Command::Laptop(command) => laptop::run(command, &context).await,
        Command::State(command) => state::run(command, &context).await,
        Command::Records(command) => records::run(command, &context).await,
        Command::Policy(command) => policy::run(command, &context).await,
        Command::Lint(args) => lint::run(args, &context).await,
        Command::Eval(args) => eval::run(*args, &context).await,
        Command::Login(args) => login::run(args, &context).await,
        Command::RotateIdentity(args) => identity::run(args, &context).await,
        Command::Schema => print(crate::config::json_schema().as_bytes()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tidegate", &mut script);
            print(&script)
        }
    };
    context.close().await;
    result
}

fn print(bytes: &[u8]) -> anyhow::Result<ExitCode> {
    std::io::Write::write_all(&mut std::io::stdout(), bytes)?;
    Ok(ExitCode::SUCCESS)
}
