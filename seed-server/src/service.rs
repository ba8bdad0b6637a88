//! The life of the process: start, reload and stop.

use crate::backend::Backend;
use crate::config::{Config, Fixed};
use crate::front::{self, Acceptor};
use crate::limits::DEFAULT_CONNECTIONS;
use crate::log;
use crate::metrics::METRICS;
use crate::seed::Seed;
use crate::store::{Store, StoreThread};
use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use std::sync::Arc;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

pub fn run(config: Config, read_again: impl Fn() -> Result<Config, String>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    // First of all, since an unhandled SIGHUP ends the process.
    let [mut hangup, mut terminate, mut interrupt] = {
        let _inside = runtime.enter();
        [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
    };
    let files = raise_file_limit()?;
    let (news_of_store, events) = mpsc::unbounded_channel();
    let mut store = Store::open(&config.fixed.storage, news_of_store)?;
    log::info("store", json!({"storeId": store.id()?, "place": config.fixed.storage.to_string()}));
    let (store, store_thread) = StoreThread::start(store);

    runtime.block_on(async {
        let fixed = config.fixed.clone();
        let seed = Seed::start(Backend::start(store), events);
        let (stop, stopping) = watch::channel(false);
        let acceptor = Arc::new(Acceptor::new(files));
        apply(config, &seed, &acceptor).await?;

        let [router, monitor] = front::routers(seed.clone(), &fixed, stopping.clone());
        if let Some(address) = fixed.monitor_listen {
            let listener = front::bind(address, "monitorListen")?;
            log::info("monitoring", json!({"address": listener.local_addr()?}));
            tokio::spawn(front::serve(
                listener,
                Arc::new(Acceptor::for_monitoring()),
                monitor,
                stopping.clone(),
            ));
        }
        let listener = front::bind(fixed.listen, "listen")?;
        log::info("listening", json!({"address": listener.local_addr()?, "tls": !fixed.behind_proxy}));
        let serving = tokio::spawn(front::serve(listener, acceptor.clone(), router, stopping));

        let reloads = async {
            while hangup.recv().await.is_some() {
                report_reload(reload(read_again(), &fixed, &seed, &acceptor).await);
            }
        };
        tokio::select! {
            () = reloads => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        stop.send_replace(true);
        anyhow::Ok(serving.await?)
    })?;
    drop(runtime);
    store_thread.join().ok().context("the store's thread failed")?;
    log::info("stopped", json!({}));
    Ok(())
}

/// Every waiting node holds a socket.
fn raise_file_limit() -> Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard) as usize)
}

/// Changes nothing if it fails.
async fn apply(config: Config, seed: &Seed, acceptor: &Acceptor) -> Result<()> {
    seed.configure(config.clusters, config.lease_ms).await?;
    let wanted = config.max_connections.unwrap_or(DEFAULT_CONNECTIONS);
    let allowed = acceptor.configure(config.tls, wanted);
    if allowed < wanted {
        let fix = "raise the hard limit on open files, or lower maxConnections";
        log::warn("few-files", json!({"maxConnections": allowed, "fix": fix}));
    }
    Ok(())
}

async fn reload(read: Result<Config, String>, fixed: &Fixed, seed: &Seed, acceptor: &Acceptor) -> Result<()> {
    let config = read.map_err(|mistake| anyhow!(mistake))?;
    ensure!(
        config.fixed == *fixed,
        "listen, monitorListen, tls.atProxy, dataDir, database, backupDir and backupQuotaMib change only at a start; restart the seed"
    );
    apply(config, seed, acceptor).await
}

fn report_reload(result: Result<()>) {
    let outcome = if result.is_ok() { "accepted" } else { "refused" };
    METRICS.reloads.get_or_create(&[("outcome", outcome)]).inc();
    match result {
        Ok(()) => log::info("reload", json!({"outcome": outcome, "clusters": METRICS.clusters.get()})),
        Err(error) => log::warn("reload", json!({"outcome": outcome, "cause": format!("{error:#}")})),
    }
}
