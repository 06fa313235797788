//! Taking up a changed config while running. A bad one leaves the old one in force.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use serde_json::json;

use crate::config::{Config, Source};
use crate::pipeline::{Router, Routes, Services};
use crate::server::http::Callers;

const POLL: Duration = Duration::from_millis(250);

/// What some files hold; `None` for one that can't be read.
type Contents = BTreeMap<PathBuf, Option<Vec<u8>>>;

pub struct Reloader<'a> {
    pub source: &'a Source,
    pub services: &'a Services,
    pub router: &'a Router,
    pub callers: &'a Callers,
}

impl Reloader<'_> {
    pub async fn follow(&self, mut asked: impl AsyncFnMut()) {
        let mut loaded = contents(&self.router.config().files);
        let mut last_seen = loaded.clone();
        loop {
            let forced = tokio::time::timeout(POLL, asked()).await.is_ok();
            let now = contents(loaded.keys());
            // An editor may be halfway through saving, and half a policy is often a valid, looser one.
            let settled = std::mem::replace(&mut last_seen, now.clone()) == now;
            if forced || (settled && now != loaded) {
                loaded = now;
                self.reload(&mut loaded).await;
            }
        }
    }

    /// Each of the config's files is put in `loaded` before it is read for the config, so no later edit is missed.
    async fn load(&self, loaded: &mut Contents) -> anyhow::Result<Config> {
        loop {
            let source = self.source.clone();
            let config = tokio::task::spawn_blocking(move || source.load()).await??;
            if config.files.iter().all(|file| loaded.contains_key(file)) {
                loaded.retain(|file, _| config.files.contains(file));
                return Ok(config);
            }
            loaded.extend(contents(&config.files));
        }
    }

    async fn reload(&self, loaded: &mut Contents) {
        let old = self.router.config();
        let result = async {
            let new = self.load(loaded).await?;
            if !new.laptop {
                self.source.check_listeners(&new.file)?;
            }
            if let Some(key) = needs_restart(&old, &new) {
                bail!("`{key}` changes only with a restart");
            }
            new.require_upstreams()?;
            let routes =
                Routes::new(new, Some(&self.router.routes()), self.services.results.spool(), &self.services.store)?;
            self.callers.reload(&old.file, &routes.config.file);
            self.router.replace(routes);
            Ok(())
        };
        let (label, action, details) = match result.await {
            Ok(()) => {
                tracing::info!("reloaded the config");
                (
                    "ok",
                    "config.reloaded",
                    json!({ "mode": format!("{:?}", self.router.config().file.mode).to_lowercase() }),
                )
            }
            Err(error) => {
                // The parser's message quotes the lines around the fault.
                let error = old.masker.text(&format!("{error:#}")).into_owned();
                tracing::error!("keeping the config in force, since the new one can't be used: {error}");
                ("failed", "config.rejected", json!({ "error": error.lines().next() }))
            }
        };
        self.services.metrics.reloads.with_label_values(&[label]).inc();
        let _ = self.services.journal.event("gateway", action, details).await;
    }
}

/// Contents and not times, since a replaced link or a copied file may keep its time.
fn contents<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Contents {
    files.into_iter().map(|path| (path.clone(), std::fs::read(path).ok())).collect()
}

fn needs_restart(old: &Config, new: &Config) -> Option<&'static str> {
    let (a, b) = (&old.file, &new.file);
    [
        ("listen", a.listen == b.listen),
        ("admin", a.admin == b.admin),
        ("state", old.state == new.state),
        ("tls", a.tls == b.tls),
        ("limits", a.limits == b.limits),
        ("store", a.store == b.store),
        ("encryption_keys", a.encryption_keys == b.encryption_keys),
        ("redis", a.redis == b.redis),
        ("audit", a.audit == b.audit),
        ("log", a.log == b.log),
        ("traces", a.traces == b.traces),
    ]
    .into_iter()
    .find_map(|(key, same)| (!same).then_some(key))
}
