//! `tidegate rotate-identity`: replaces the key that signs `Tidegate-Identity`.

use std::process::ExitCode;

use serde_json::json;

use super::{Context, output};
use crate::approval::{Effect, recorded};
use crate::limit::SEEN_WITHIN;
use crate::principal::Who;
use crate::store::Topic;
use crate::upstream::identity;

#[derive(clap::Args)]
pub struct Args {
    /// Withdraw every key so far, as after a leak. Servers refuse calls until they have fetched the new ones
    #[arg(long)]
    revoke: bool,
}

pub async fn run(Args { revoke }: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let (journal, mut tx) = (context.journal()?, context.store().await?.change(Topic::Keys).await?);
    identity::rotate(&mut tx, revoke).await?;
    let event = (&Who::operator(), "identity_key_rotated", json!({ "revoke": revoke }));
    recorded(journal, Effect::Tightens, event, tx.commit()).await?;
    tokio::time::sleep(SEEN_WITHIN).await;
    output::line(if revoke {
        "Withdrew every identity key. A new one signs from now on."
    } else {
        "The next identity key signs from now on. The old one stays published until the next rotation."
    })?;
    Ok(ExitCode::SUCCESS)
}
