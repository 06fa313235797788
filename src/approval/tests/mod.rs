mod any_order;
mod caps;
mod deciding;
mod granting;
mod releasing;

use std::sync::LazyLock;

use chrono::Utc;

use super::*;
use crate::admin::testing::admin;
use crate::admin::{Action, Reply};
use crate::catalog::Class;
use crate::clock::Clock;
use crate::policy::Approvers;
use crate::principal::{Caller, Role, Who};
use crate::store::testing::{PATIENCE, eventually, minutes, on_each_engine};
use crate::units::Time;

static AGENT: LazyLock<Caller> = LazyLock::new(|| Caller { owner: Some("olive".into()), ..Caller::agent("agent") });

fn by_class() -> Need {
    Need { by_class: true, ..Need::default() }
}

fn editors(count: u32) -> Need {
    let approvers = vec![Approvers::Group { group: Some("editors".into()), count }];
    Need { rules: vec!["publish".into()], approvers, ..Need::default() }
}

fn over_budget() -> Need {
    let over = r#"{"rule":"money","scope":"all","amount":"2","used":"1","left":"0","max":"1","window":"1h"}"#;
    Need { budgets: vec![serde_json::from_str(over).unwrap()], ..by_class() }
}

fn person(name: &str, groups: &[&str]) -> Who {
    let groups = groups.iter().map(|group| group.to_string()).collect();
    Who::of(&Caller { owner: Some(name.into()), groups, role: Role::Approver, ..Caller::agent(format!("{name}-key")) })
}

fn request<'a>(arguments: &'a str, need: &'a Need) -> Request<'a> {
    Request {
        caller: &AGENT,
        upstream: "app",
        tool: "delete",
        description: None,
        class: Class::Irreversible,
        tool_digest: [0; 32],
        arguments_digest: crate::wire::strict::digest(arguments),
        arguments,
        masked: "{}",
        need,
        expire: minutes(15),
        max_pending: 5,
    }
}

async fn ticket(approvals: &Approvals, arguments: &str, need: &Need) -> Ticket {
    let Entered::Ticket(ticket) = approvals.enter(request(arguments, need), None, Utc::now()).await.unwrap() else {
        panic!("no ticket")
    };
    ticket
}

async fn approve(approvals: &Approvals, id: &str, who: &Who) -> Result<State, AdminError> {
    Ok(approvals.decide(id, who, Answer::Approve, None).await?.state)
}

async fn approved(approvals: &Approvals, arguments: &str) -> Ticket {
    let ticket = ticket(approvals, arguments, &by_class()).await;
    approve(approvals, &ticket.id, &Who::operator()).await.unwrap();
    ticket
}

async fn claim(approvals: &Approvals, ticket: &Ticket, need: &Need) -> Result<Release, Status> {
    match approvals.claim(ticket, &fastrand::u64(..).to_string(), need, approvals.clock.now()).await.unwrap() {
        Claim::Released(release) => Ok(release),
        Claim::Refused(status) => Err(status),
    }
}

fn patiently() -> tokio::time::Instant {
    tokio::time::Instant::now() + PATIENCE
}

async fn entering(approvals: &Approvals, arguments: &str, need: &Need, now: Time) -> &'static str {
    match approvals.enter(request(arguments, need), None, now).await.unwrap() {
        Entered::Ticket(ticket) if ticket.is_new => "new",
        Entered::Ticket(_) => "joined",
        Entered::Granted { .. } => "granted",
        Entered::Declined { .. } => "declined",
        Entered::Spent(_) => "spent",
        Entered::TooMany { .. } => "too many",
    }
}

fn any_arguments(minutes: u32, calls: u32) -> Answer {
    Answer::Grant(Terms { any_arguments: true, ..Terms::new(minutes, calls) })
}

/// Tidies as a process would whose clock is this many minutes ahead.
async fn tidy_after(site: &crate::store::testing::Site, count: u64) {
    let clock = Clock::manual();
    clock.advance(minutes(count));
    let approvals = crate::admin::testing::approvals(site, &clock).await;
    approvals.tidy().await.unwrap();
    approvals.store.close().await;
}

/// Each call stands for another process.
async fn open(site: &crate::store::testing::Site) -> Approvals {
    crate::admin::testing::approvals(site, &Default::default()).await
}
