//! The command line.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, Role, flags};
use crate::daemons::{self, Daemons};
use crate::{agent, kubeconfig, log, server, switches, token_command};

pub fn main() -> ExitCode {
    match dispatch(&std::env::args().collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::line("fatal", format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn dispatch(args: &[String]) -> Result<()> {
    let (program, args) = args.split_first().context("no program name")?;
    let name = program.rsplit('/').next().unwrap_or(program);
    if matches!(name, "kubectl" | "crictl" | "ctr") {
        return command(name, args);
    }
    let (first, rest) = args.split_first().context("usage: k3s server|agent|kubectl|token|--version")?;
    if matches!(first.as_str(), "--version" | "-v") {
        println!("{name} version {} (d0b1e000)\ngo version go1.24.11", switches::version());
        return Ok(());
    }
    command(first, rest)
}

fn command(name: &str, args: &[String]) -> Result<()> {
    match name {
        "server" => block_on(service(Role::Server, args)),
        "agent" => block_on(service(Role::Agent, args)),
        "token" => block_on(token_command::run(args)),
        "secrets-encrypt" => block_on(token_command::secrets_encrypt(args)),
        "kubectl" => kubectl(args),
        daemons::WRAPPER => daemons::exec_tied_to_parent(args),
        other => bail!("the k3s double has no command {other}"),
    }
}

/// One thread is enough, and daemons are tied to the thread that starts them.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    #[allow(deprecated, reason = "the product uses ring too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

async fn service(role: Role, args: &[String]) -> Result<()> {
    if args == ["--help"] {
        print!("OPTIONS:\n{}", flags::help(role));
        return Ok(());
    }
    let config = Config::load(role, args, &std::env::vars().collect())?;
    for key in &config.skipped {
        let message = format!("Unknown flag --{key} found in config.yaml, skipping");
        switches::violation(&message)?;
    }
    log::info(format!("Starting k3s {} (a contract double)", switches::version()));

    let mut terminate = signal(SignalKind::terminate())?;
    let daemons = Daemons::default();
    let work = async {
        match role {
            Role::Server => server::run(config, &daemons).await,
            Role::Agent => agent::run(config).await,
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => Ok(()),
    };
    daemons.stop().await;
    outcome
}

fn kubectl(args: &[String]) -> Result<()> {
    let program = switches::binary("kubectl");
    let mut command = Command::new(&program);
    if std::env::var_os("KUBECONFIG").is_none_or(|path| path.is_empty())
        && Path::new(kubeconfig::ADMIN).exists()
    {
        command.env("KUBECONFIG", kubeconfig::ADMIN);
    }
    Err(command.args(args).exec()).with_context(|| format!("running {}", program.display()))
}
