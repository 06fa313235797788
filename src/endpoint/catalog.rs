//! One section of an endpoint, merged from the listings and cut down to what one caller may see.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::listing::{Listed, Offer, Section};
use super::visit::View;
use crate::config::{Mode, Upstream, names};
use crate::pipeline::{self, Refusal};
use crate::policy::Target;
use crate::tools::{Known, Status};
use crate::truncate::lists::Named;
use crate::wire::json;

pub struct Catalog<'a> {
    pub view: &'a View,
    pub section: Section,
    /// In the endpoint's order.
    pub offers: Vec<(Arc<Upstream>, Offer)>,
}

/// A tool, prompt, resource or template.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub upstream: &'a Arc<Upstream>,
    /// The upstream's own name or URI for it.
    pub name: &'a str,
    pub text: &'a str,
    listed: &'a Listed,
    position: usize,
}

impl<'a> Catalog<'a> {
    pub async fn of(view: &'a View, section: Section) -> Result<Self, Refusal> {
        Self::of_some(view, section, &view.endpoint().upstreams).await
    }

    /// Waits only for the upstreams that have not listed yet, or whose lists are known to have changed.
    pub async fn of_some(view: &'a View, section: Section, upstreams: &[Arc<Upstream>]) -> Result<Self, Refusal> {
        let offers = join_all(upstreams.iter().map(|upstream| offer(view, upstream, section))).await;
        let catalog = Self { view, section, offers: upstreams.iter().cloned().zip(offers).collect() };
        catalog.recheck_pins().await?;
        Ok(catalog)
    }

    /// What is known now, with no request and no wait.
    pub fn cached(view: &'a View, section: Section, upstreams: &[Arc<Upstream>]) -> Self {
        let offers = upstreams.iter().map(|upstream| (upstream.clone(), view.common_listing(upstream).offer()));
        Self { view, section, offers: offers.collect() }
    }

    /// Whether the caller could have a use for these upstreams' tools. Where rules deny any, a list must show it.
    pub fn has_use(&self) -> bool {
        let (policy, all) = (&self.view.config.policy, self.all());
        if self.offers.iter().any(|(_, offer)| offer.list(self.section).is_none()) {
            return !policy.denies_any_tool() && !policy.hides_any();
        }
        all.is_empty() || all.iter().any(|item| self.shows(item))
    }

    /// Every item, whoever may see it.
    pub fn all(&self) -> Vec<Item<'_>> {
        let mut all = Vec::new();
        for (upstream, offer) in &self.offers {
            let Some(listed) = offer.list(self.section) else { continue };
            all.extend(listed.items().map(|(position, name, text)| Item { upstream, name, text, listed, position }));
        }
        all
    }

    /// What the caller may see, by upstream and then by name, so that the order is the same every time.
    pub fn visible(&self) -> Vec<Item<'_>> {
        let mut items = self.all();
        items.retain(|item| self.shows(item));
        items.sort_by(|a, b| (&a.upstream.name, self.shown_name(a)).cmp(&(&b.upstream.name, self.shown_name(b))));
        items.dedup_by(|a, b| Arc::ptr_eq(a.upstream, b.upstream) && a.name == b.name);
        items
    }

    pub fn shows(&self, item: &Item<'_>) -> bool {
        let (config, caller) = (&*self.view.config, self.view.caller());
        let target = match self.section {
            Section::Tools => {
                let known = item.known();
                let is_pinned = |known: &Known| Status::of_known(config, item.upstream, known).pinned;
                // What the operator accepted is the definition that the pipeline has, and no other of its name.
                let is_other = |known: &Known| item.named().is_none_or(|named| named.digest != known.tool.digest);
                return pipeline::shows(config, item.upstream, caller, item.name, known)
                    && !known.is_some_and(|known| is_pinned(known) && is_other(known));
            }
            Section::Prompts => Target::Prompt(item.name),
            Section::Resources | Section::Templates => Target::Resource(item.name),
        };
        config.file.mode == Mode::Observe || !config.policy.hides_target(&item.upstream.name, target, caller)
    }

    /// The name of a tool or prompt at the endpoint.
    pub fn merged_name(&self, item: &Item<'_>) -> String {
        names::merged(&item.upstream.name, self.shown_name(item))
    }

    /// An item's name after overrides, without its prefix.
    pub fn shown_name<'b>(&'b self, item: &Item<'b>) -> &'b str {
        let overrides = self.view.config.overrides(&item.upstream.name);
        if self.section == Section::Tools { overrides.shown_name(item.name) } else { item.name }
    }

    /// A tool or prompt as the client gets it.
    pub fn definition(&self, item: &Item<'_>) -> String {
        let overrides = self.view.config.overrides(&item.upstream.name);
        let overridden =
            overrides.get(item.name).filter(|_| self.section == Section::Tools).map(|it| it.apply(item.text));
        let text = overridden.as_deref().unwrap_or(item.text);
        json::set(text, &["name"], &json::quote(&self.merged_name(item))).unwrap_or_else(|| text.to_owned())
    }

    /// The least `ttlMs` of the parts. A part that is missing or names none makes it 0.
    pub fn ttl(&self) -> Duration {
        let ttl = |offer: &Offer| offer.list(self.section).and_then(|listed| listed.pages.ttl).unwrap_or_default();
        self.offers.iter().map(|(_, offer)| ttl(offer)).min().unwrap_or_default()
    }

    /// Finds out whether an operator has accepted withheld tools since they were listed.
    pub async fn recheck_pins(&self) -> Result<(), Refusal> {
        let config = &self.view.config;
        for (upstream, offer) in &self.offers {
            let may_withhold = config.file.pin || upstream.pin || config.policy.pins_any();
            let tools = offer.list(self.section).and_then(|listed| listed.pages.tools.as_ref());
            let Some(tools) = tools.filter(|_| may_withhold) else { continue };
            let is_withheld = |known: &&Arc<Known>| Status::of_known(config, upstream, known).withheld;
            let withheld: Vec<_> = tools.iter().filter(is_withheld).collect();
            self.view.shared.tools.recheck(upstream, &withheld).await?;
        }
        Ok(())
    }
}

impl<'a> Item<'a> {
    /// The pipeline's reading of a tool.
    pub fn known(&self) -> Option<&'a Known> {
        self.listed.pages.tools.as_ref()?.get(self.name).map(Arc::as_ref)
    }

    fn named(&self) -> Option<&'a Named> {
        self.listed.pages.pages.iter().flat_map(|page| page.tools()).nth(self.position)?.as_ref()
    }
}

async fn offer(view: &View, upstream: &Arc<Upstream>, section: Section) -> Offer {
    if let Some((own, changed)) = view.own_listing(upstream) {
        own.refresh(&view.client, changed);
        own.wait(section, Duration::MAX).await;
        let offer = own.offer();
        if offer.list(section).is_some() {
            return offer;
        }
    }
    let listing = view.common_listing(upstream);
    listing.refresh(&view.client, None);
    listing.wait(section, Duration::MAX).await;
    let (offer, missed) = (listing.take(section), &view.shared.listings.missed);
    if offer.list(section).is_none() {
        missed.insert(view.miss(upstream, section), ());
    } else {
        missed.remove(&view.miss(upstream, section));
    }
    offer
}
