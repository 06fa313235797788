//! Performs actions. The command line, the admin API and the console all come through [`Admin::perform`],
//! which checks rights and records the change. An action that is repeated changes nothing more.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::action::{Action, Reply};
use super::{names, slack_links, visible};
use crate::approval::{AdminError, Approvals, Effect, recorded, require};
use crate::auth::{self, Issued, Key, KeyEdit, NewKey};
use crate::config::Config;
use crate::gateway::Gateway;
use crate::limit::{self, Budgets, Freeze, Scope};
use crate::principal::{Principal, Who};
use crate::store::{self, Topic, Tx};
use crate::text;
use crate::tools::pins;

const MAX_REASON: usize = 2000;

type Result<T = Reply> = std::result::Result<T, AdminError>;

#[derive(Clone)]
pub struct Admin {
    pub(super) approvals: Approvals,
    /// The names of the config's upstreams and plans, and its state folder.
    pub(super) upstreams: Vec<String>,
    pub(super) plans: Vec<String>,
    pub(super) state: PathBuf,
    /// What a new secret is derived from, where a request may be repeated. Otherwise it is random.
    pub(super) seed: Option<Vec<u8>>,
}

/// What performs actions on a running gateway.
pub fn of(gateway: &Gateway) -> Admin {
    Admin::new(&gateway.services().approvals, &gateway.config())
}

impl Admin {
    pub fn new(approvals: &Approvals, config: &Config) -> Self {
        Self {
            approvals: approvals.clone(),
            upstreams: config.upstreams.keys().cloned().collect(),
            plans: config.file.plans.keys().cloned().collect(),
            state: config.state.clone(),
            seed: None,
        }
    }

    pub async fn perform(&self, who: &Who, action: Action) -> Result {
        require(who, action.right())?;
        let (approvals, store, now) = (&self.approvals, &self.approvals.store, self.approvals.clock.now());
        let reply = match action {
            Action::ListApprovals(filter) => Reply::Approvals(approvals.list(&filter.seen_by(who)).await?),
            Action::ShowApproval { id } => Reply::Approval(approvals.show_to(who, &id).await?.into()),
            Action::Decide { id, answer, version } => {
                Reply::Decided(approvals.decide(&id, who, answer, version.as_deref()).await?.into())
            }
            Action::ListGrants => Reply::Grants(approvals.grants().await?),
            Action::RevokeGrant { id } => approvals.revoke_grant(who, &id).await.map(|()| Reply::Done)?,
            Action::ListBudgets => Reply::Budgets(Budgets::new(store).usage(now).await?),
            Action::ListFreezes => Reply::Freezes(limit::frozen(store).await?),
            Action::Freeze { scope, reason, force } => self.freeze(who, scope, reason, force).await?,
            Action::Unfreeze { scope } => self.unfreeze(who, &scope).await?,
            Action::ListTools { upstream } => Reply::Tools(pins::list(store, upstream.as_deref()).await?),
            Action::AcceptTool { upstream, tool, digest } => self.accept(who, &upstream, &tool, digest).await?,
            Action::ListKeys => Reply::Keys(auth::list(store).await?),
            Action::CreateKey(new) => Reply::Issued(self.create_key(who, new).await?.into()),
            Action::EditKey { name, edit } => Reply::Keys(vec![self.edit_key(who, &name, edit).await?]),
            Action::RotateKey { name, prefix } => Reply::Issued(self.rotate_key(who, &name, prefix).await?.into()),
            Action::RevokeKey { name } => {
                let mut tx = store.change(Topic::Keys).await?;
                let key = auth::revoke(&mut tx, &name, now).await?;
                approvals.revoke_key(who, tx, &key).await.map(|()| Reply::Done)?
            }
            Action::LinkSlack => Reply::SlackCode(slack_links::new_code(store, &who.principal, now).await?),
            Action::UnlinkSlack => {
                let mut tx = store.change(Topic::Keys).await?;
                match slack_links::unlink(&mut tx, &who.principal).await? {
                    Some(user) => {
                        self.commit(tx, who, Effect::Tightens, "slack_unlinked", json!({ "user": user })).await?
                    }
                    None => tx.commit().await?,
                }
                Reply::Done
            }
            Action::RotateSigningSecret => {
                let mut tx = store.change(Topic::Keys).await?;
                tx.replace_secret().await?;
                slack_links::unlink(&mut tx, &Principal::Operator).await?;
                self.commit(tx, who, Effect::Tightens, "seal_rotated", json!({})).await?;
                tokio::time::sleep(limit::SEEN_WITHIN).await;
                Reply::Done
            }
        };
        Ok(visible::to(who, reply))
    }

    async fn create_key(&self, who: &Who, new: NewKey) -> Result<Issued> {
        names::of_key(new.plan.as_ref(), &self.plans, &new.only.upstreams, &self.upstreams)?;
        let (mut tx, seed) = (self.approvals.store.change(Topic::Keys).await?, self.seed()?);
        if let Some(issued) = Issued::earlier(&mut tx, &new.name, &seed).await? {
            return Ok(issued);
        }
        let issued = auth::create(&mut tx, new, &seed, self.approvals.clock.now()).await?;
        self.commit(tx, who, Effect::Loosens, "key_created", json!(issued.key)).await.map(|()| issued)
    }

    async fn edit_key(&self, who: &Who, name: &str, edit: KeyEdit) -> Result<Key> {
        let upstreams = edit.only.as_ref().map(|only| only.upstreams.as_slice()).unwrap_or_default();
        names::of_key(edit.plan.as_ref(), &self.plans, upstreams, &self.upstreams)?;
        let mut tx = self.approvals.store.change(Topic::Keys).await?;
        let (was, key) = auth::edit(&mut tx, name, edit, self.approvals.clock.now()).await?;
        if key.owner != was.owner {
            slack_links::unlink(&mut tx, &Principal::Key(name.into())).await?;
        }
        if key != was {
            self.approvals.edit_key(who, tx, &was, &key).await?;
            tokio::time::sleep(limit::SEEN_WITHIN).await;
        }
        Ok(key)
    }

    async fn rotate_key(&self, who: &Who, name: &str, prefix: Option<String>) -> Result<Issued> {
        let (mut tx, seed) = (self.approvals.store.change(Topic::Keys).await?, self.seed()?);
        if let Some(issued) = Issued::earlier(&mut tx, name, &seed).await? {
            return Ok(issued);
        }
        let issued = auth::rotate(&mut tx, name, prefix.as_deref(), &seed, self.approvals.clock.now()).await?;
        // Whoever had the old secret may have linked their own Slack user with it.
        slack_links::unlink(&mut tx, &Principal::Key(name.into())).await?;
        self.commit(tx, who, Effect::Loosens, "key_rotated", json!(issued.key)).await.map(|()| issued)
    }

    fn seed(&self) -> store::Result<Vec<u8>> {
        self.seed.clone().map_or_else(|| store::random::<32>().map(Vec::from), Ok)
    }

    async fn freeze(&self, who: &Who, scope: Scope, reason: Option<String>, force: bool) -> Result {
        let store = &self.approvals.store;
        if [&scope.key, &scope.owner, &scope.upstream]
            .into_iter()
            .flatten()
            .any(|name| name.is_empty() || name.len() > 1024)
        {
            return Err(AdminError::Invalid(
                "a key, an owner or an upstream to freeze is named in 1 to 1024 bytes".into(),
            ));
        }
        if !force {
            names::check(&scope, store, &self.upstreams, &self.state).await?;
        }
        let reason = reason.map(|reason| text::clip(&reason, MAX_REASON).into_owned());
        let freeze = Freeze { scope, reason, by: who.person.clone(), since: self.approvals.clock.now() };
        let mut tx = store.change(Topic::Freezes).await?;
        limit::freeze(&mut tx, &freeze).await?;
        let recorded = self.commit(tx, who, Effect::Tightens, "frozen", json!(freeze)).await;
        tokio::time::sleep(limit::SEEN_WITHIN).await;
        recorded?;
        Ok(Reply::Freezes(limit::frozen(store).await?))
    }

    /// Gives the freezes that are left. Lifting a freeze that has gone is no error, but a misspelt name is.
    async fn unfreeze(&self, who: &Who, scope: &Scope) -> Result {
        let store = &self.approvals.store;
        let mut tx = store.change(Topic::Freezes).await?;
        if limit::unfreeze(&mut tx, scope).await? {
            self.commit(tx, who, Effect::Loosens, "unfrozen", json!({ "scope": scope })).await?;
        } else {
            drop(tx);
            let left = limit::frozen(store).await?;
            if let Some(other) = left.iter().find(|freeze| freeze.scope.overlaps(scope)) {
                let cause = format!("there is no freeze of exactly {scope}; that of {} is in force", other.scope);
                return Err(AdminError::NotFound(cause));
            }
            if !left.is_empty() {
                names::check(scope, store, &self.upstreams, &self.state).await?;
            }
        }
        tokio::time::sleep(limit::SEEN_WITHIN).await;
        Ok(Reply::Freezes(limit::frozen(store).await?))
    }

    async fn accept(&self, who: &Who, upstream: &str, tool: &str, seen: Option<String>) -> Result {
        let mut tx = self.approvals.store.change(Topic::Pins).await?;
        let unknown = || AdminError::NotFound(format!("{upstream} has never listed a tool named `{tool}`"));
        let digest = pins::accept(&mut tx, upstream, tool).await?.ok_or_else(unknown)?;
        if seen.is_some_and(|seen| seen != digest) {
            return Err(AdminError::Conflict(format!("{tool} has changed again; look at it once more")));
        }
        let details = json!({ "upstream": upstream, "tool": tool, "digest": digest });
        self.commit(tx, who, Effect::Loosens, "tool_accepted", details).await.map(|()| Reply::Done)
    }

    async fn commit(&self, tx: Tx, who: &Who, effect: Effect, event: &str, details: Value) -> Result<()> {
        recorded(&self.approvals.journal, effect, (who, event, details), tx.commit()).await
    }
}
