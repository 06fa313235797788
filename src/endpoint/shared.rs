//! What all endpoints share, and keep across reloads.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::listing::Listings;
use super::session::Sessions;
use crate::catalog::search::Index;
use crate::pipeline::{Pipeline, Services};
use crate::results::Results;
use crate::signer::Signer;
use crate::tools::Tools;
use crate::upstream::HealthBoard;

/// Past these, what has been used least is forgotten.
const MAX_LINKS: usize = 50_000;
const MAX_INDEXES: usize = 64;

pub struct Shared {
    pub pipeline: Arc<Pipeline>,
    pub signer: Signer,
    pub results: Results,
    pub tools: Arc<Tools>,
    pub health: Arc<HealthBoard>,
    pub sessions: Sessions,
    pub listings: Listings,
    /// The upstream whose result last linked to a URI, by a hash of the key and the URI.
    pub links: Cache<u64, String>,
    /// By a hash of the tool lists and overrides that each was built from.
    pub indexes: Cache<u64, Arc<Index>>,
}

impl Shared {
    pub fn new(services: &Services, pipeline: &Arc<Pipeline>) -> Self {
        Self {
            pipeline: pipeline.clone(),
            signer: services.signer.clone(),
            results: services.results.clone(),
            tools: services.tools.clone(),
            health: services.health.clone(),
            sessions: Sessions::new(services),
            listings: Listings::default(),
            links: Cache::new(MAX_LINKS),
            indexes: Cache::new(MAX_INDEXES),
        }
    }
}
