//! How each upstream is doing, and the endpoints that serve it.

use askama::Template;
use axum::Extension;
use axum::response::Response;

use super::assets;
use super::visit::{Frame, Visit, draw};
use crate::admin::console::problem::Result;
use crate::admin::console::reads::UpstreamStatus;
use crate::admin::console::show;
use crate::upstream::HealthState;

#[derive(Template)]
#[template(path = "upstreams.html", config = "src/admin/console/askama.toml")]
struct Upstreams {
    frame: Frame,
    upstreams: Vec<UpstreamStatus>,
}

pub async fn page(Extension(visit): Extension<Visit>) -> Result<Response> {
    let (upstreams, frame) = (visit.console.upstreams(&visit.who), visit.frame("Upstreams").await?);
    draw(move || Upstreams { frame, upstreams }).await
}
