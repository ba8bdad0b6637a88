use super::{Document, await_joined};
use crate::cli::commentary::Commentary;
use crate::cli::{Timeout, print};
use crate::documents::read_file;
use crate::host::Host;
use crate::node::adoption::{self, Adopted};
use crate::node::lock;
use crate::operator::change;
use anyhow::{Context, Result};
use nodeseed_core::model::status::STATUS_PATH;
use nodeseed_core::model::step::{ServiceState, Step};
use nodeseed_core::problem::BadInput;
use nodeseed_core::spec::{Mistakes, NODE_DOCUMENT_PATH};
use nodeseed_protocol::text;

const SERVICE: &str = "nodeseed";

pub(crate) async fn run(host: &Host, document: &Document, timeout: &Timeout) -> Result<()> {
    document.check()?;
    let path = document.path();
    let found = document.read().await?;
    let mut steps = Vec::new();
    if document.config.is_some() {
        let bytes = read_file(path).map_err(Mistakes::from)?;
        let text = text::decode(&bytes)
            .with_context(|| BadInput(format!("{} is not plain text", path.display())))?;
        steps.push(Step::private_file(NODE_DOCUMENT_PATH, text));
    }
    let has_service = host.has_service(SERVICE);
    let service = |state| Vec::from_iter(has_service.then(|| Step::service(SERVICE, state)));
    let was_running = has_service && host.service_health(SERVICE).await?.running;
    host.apply(&service(ServiceState::Stopped)).await?;

    let commentary = Commentary::new();
    let on_wait = |awaited: String| {
        let _ = commentary.say("awaited", format!("waiting for {awaited}"));
        commentary.awaited.replace(format!("still waiting for {awaited}"));
    };
    let adoption = async {
        let _lock = lock::lock(host)?;
        adoption::adopt(host, &found, on_wait).await
    };
    let adopted = timeout.limit(adoption, || commentary.awaited.borrow().clone()).await;
    if adopted.is_ok() {
        host.apply(&[steps, vec![Step::remove(STATUS_PATH)], service(ServiceState::Enabled)].concat())
            .await?;
    }
    if adopted.is_ok() || was_running {
        host.apply(&service(ServiceState::Running)).await?;
    }
    print(summary(&adopted?))?;
    if !has_service {
        return print("Keep `nodeseed node run` running here, at boot too: it renews the tickets.\n");
    }
    await_joined(host, timeout).await
}

fn summary(Adopted { name, specs: (opened, offered), lacks }: &Adopted) -> String {
    let mut text = format!("{name} is adopted: new nodes join its cluster through the seed.\n");
    text.extend(lacks.map(|reason| format!("Only agents can join it, since {reason}.\n")));
    let differences = change::differences(opened, offered);
    if !differences.is_empty() {
        text += "The cluster differs from cluster.yaml. Before you next run `nodeseed apply`, make these edits there:\n";
        text.extend(differences.iter().map(|difference| format!("  {difference}\n")));
    }
    text
}
