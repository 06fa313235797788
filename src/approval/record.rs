//! An approval, and the rules of who may give it. Nothing here does I/O.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::scope::{Places, Scope};
use crate::catalog::Class;
use crate::config::Upstream;
use crate::limit::{self, Over};
use crate::policy::Approvers;
use crate::principal::{OPERATOR, Right, Who, same_person};
use crate::store::row_id;
use crate::text;
use crate::units::{Span, Time};

/// How long identical calls get a denial's answer without bothering anyone.
pub const DECLINED_FOR: Duration = Duration::from_secs(5 * 60);
/// How long identical calls are told that one ran or may have, when no caller is known to have got its outcome.
pub const SPENT_FOR: Duration = Duration::from_secs(60 * 60);

/// Why a call needs approval, and whose.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Need {
    /// The rules that ask for it.
    pub rules: Vec<String>,
    /// Whether the default for the tool's class asks for it.
    pub by_class: bool,
    /// What those rules say, and any errors in their conditions: for the approver to read.
    pub messages: Vec<String>,
    /// The budgets that the call would exceed.
    pub budgets: Vec<Over>,
    /// All must be satisfied. With none, any one approver will do.
    pub approvers: Vec<Approvers>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    /// Waiting for its call.
    Approved,
    /// Its call was let through.
    Running,
    /// A caller got the outcome.
    Done,
    /// Its call ran or may have, and no caller got the outcome.
    Undelivered,
    Declined,
    Expired,
    /// Its tool changed, or its key or grant was revoked.
    Voided,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Running => "running",
            Self::Done => "done",
            Self::Undelivered => "undelivered",
            Self::Declined => "declined",
            Self::Expired => "expired",
            Self::Voided => "voided",
        }
    }

    /// Whether it may yet release a call.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Answer {
    Approve,
    /// The reason reaches the model.
    Deny {
        reason: Option<String>,
    },
    /// Approves, and lets this key make calls like this one without asking.
    Grant(Terms),
}

/// What someone is willing to grant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub minutes: u32,
    /// The approved call included.
    pub calls: u32,
    /// Any call of the tool, and not only those like the approved one.
    #[serde(default)]
    pub any_arguments: bool,
    /// The approvals of the waiting calls to release with it. All others go on waiting.
    #[serde(default)]
    pub release: Vec<String>,
}

impl Terms {
    /// For later calls like the approved one.
    pub fn new(minutes: u32, calls: u32) -> Self {
        Self { minutes, calls, any_arguments: false, release: Vec::new() }
    }

    /// What both allow.
    pub(super) fn least(self, other: Self) -> Self {
        Self {
            minutes: self.minutes.min(other.minutes),
            calls: self.calls.min(other.calls),
            any_arguments: self.any_arguments && other.any_arguments,
            release: self.release.into_iter().filter(|id| other.release.contains(id)).collect(),
        }
    }
}

/// The grant that came of an approval.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gave {
    pub grant_id: String,
    /// In words.
    pub covers: String,
    /// The approvals of the waiting calls that it released.
    pub released: Vec<String>,
}

/// One person's yes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub person: String,
    pub groups: Vec<String>,
    /// The keys that it was given with. Revoking any of them takes it back.
    #[serde(default)]
    pub keys: Vec<String>,
    /// Given by elicitation, and so good only for [`Approvers::User`].
    pub at_client: bool,
    pub grant: Option<Terms>,
    pub time: Time,
}

impl Vote {
    pub(super) fn of(who: &Who, at_client: bool, time: Time) -> Self {
        let (person, groups, keys) = (who.person.clone(), who.groups.clone(), Vec::from_iter(who.principal.key()));
        Self { person, groups, keys, at_client, grant: None, time }
    }

    pub(super) fn people(votes: &[Self]) -> String {
        Self::names(votes).join(", ")
    }

    /// Each person once, though they may have said yes both at the client and as an approver.
    pub(super) fn names(votes: &[Self]) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for vote in votes {
            if !names.iter().any(|name| same_person(name, &vote.person)) {
                names.push(vote.person.clone());
            }
        }
        names
    }

    /// A key whose owner is named `operator` is not the operator.
    fn is_operators(&self) -> bool {
        self.keys.is_empty() && self.person == OPERATOR
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub by: String,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub state: State,
    pub key: String,
    /// The person who answers for the key, and so may not approve.
    pub owner: String,
    /// The caller's, when the approval opened.
    #[serde(default)]
    pub groups: Vec<String>,
    pub upstream: String,
    pub tool: String,
    /// In hex.
    pub tool_digest: String,
    pub description: Option<String>,
    pub class: Class,
    /// The start of the arguments' JSON, with secrets masked. It outlives the whole arguments.
    pub preview: String,
    pub need: Need,
    pub votes: Vec<Vote>,
    /// The grant that approved it.
    pub grant: Option<String>,
    #[serde(default)]
    pub gave: Option<Gave>,
    /// The file on this machine that the call would change, if a preview may show it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// Where the call's paths led when it came.
    #[serde(default, skip_serializing_if = "Places::is_empty")]
    pub(super) places: Places,
    pub denial: Option<Denial>,
    /// The call that it released.
    pub call_id: Option<String>,
    /// When an identical call ended, if that was shortly before this opened. Its caller may have stopped waiting
    /// without a sign, and so take this call for the first.
    #[serde(default)]
    pub ran_before: Option<Time>,
    pub opened: Time,
    pub expires: Time,
    /// When it came into its state.
    pub since: Time,
}

/// An approved call that ran or may have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Spent {
    pub approval_id: String,
    pub call_id: String,
    /// [`State::Running`], [`State::Done`] or [`State::Undelivered`].
    pub state: State,
    /// From when an identical call opens a new approval, at the latest.
    pub until: Time,
}

/// What has become of an approval, as a waiting call sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Pending,
    Approved,
    Declined(Denial),
    Expired,
    Voided,
    Spent(Spent),
}

impl Approval {
    pub fn is_seen_by(&self, who: &Who) -> bool {
        who.sees(Upstream::name_in(&self.upstream), &self.groups)
    }

    /// Who called, as people are told: the person first, and then the key if that is another name.
    pub fn caller(&self) -> String {
        if self.owner == self.key { self.key.clone() } else { format!("{} ({})", self.owner, self.key) }
    }

    /// Whether a freeze of this scope covers the call.
    pub fn is_under(&self, scope: &limit::Scope) -> bool {
        scope.has_call(&self.key, &self.owner, Upstream::name_in(&self.upstream))
    }

    /// Changes when the reasons for asking do, so that a yes can be tied to what was shown.
    pub fn version(&self) -> String {
        let budgets: Vec<_> = self.need.budgets.iter().map(|over| &over.rule).collect();
        let reasons = serde_json::json!([self.need.rules, self.need.by_class, budgets]).to_string();
        text::head(&row_id(&[reasons.as_bytes()]), 12).to_owned()
    }

    /// Where it stands, in whole sentences, for the console and the commands alike.
    pub fn outcome(&self) -> String {
        let approved = match &self.grant {
            _ if self.votes.is_empty() => String::new(),
            Some(grant) => format!("Approved by {}, through grant {grant}. ", Vote::people(&self.votes)),
            None => format!("Approved by {}. ", Vote::people(&self.votes)),
        };
        let call = match (self.state, &self.denial) {
            (State::Pending, _) => return format!("{approved}Needs {}.", self.need.missing(&self.votes).join(" and ")),
            (State::Declined, Some(Denial { by, reason: Some(reason) })) => return format!("Denied by {by}: {reason}"),
            (State::Declined, Some(Denial { by, .. })) => return format!("Denied by {by}."),
            (State::Approved, _) => "The call has not run yet.",
            (State::Running, _) => "The call was sent.",
            (State::Done, _) => "The call was sent, and its caller has the outcome.",
            (State::Undelivered, _) => "The call ran or may have, and its caller did not get the result.",
            (State::Expired, _) => "Expired. The call did not run.",
            _ => "Voided, because the tool changed or a key or grant was revoked. The call did not run.",
        };
        let was_offered = self.grant.is_none() && self.votes.iter().any(|vote| vote.grant.is_some());
        let grant = match &self.gave {
            Some(Gave { grant_id, covers, released }) => {
                let released = if released.is_empty() { "no waiting call".into() } else { released.join(", ") };
                format!(" Grant {grant_id} was given for {covers}. It released {released}.")
            }
            None if was_offered && self.votes.iter().any(|vote| vote.grant.is_none()) => {
                " No grant was made, since not everyone who had to agree offered one.".into()
            }
            None if was_offered => " No grant was made.".into(),
            None => String::new(),
        };
        format!("{approved}{call}{grant}")
    }

    /// Why this person's yes would change nothing, if it would not.
    pub fn not_for(&self, who: &Who) -> Option<String> {
        if !who.may(Right::Decide) {
            return Some(format!("the role {} decides nothing", who.role.as_str()));
        }
        // One person's second key may bring another group.
        let covers = |vote: &Vote| {
            same_person(&vote.person, &who.person) && who.groups.iter().all(|it| vote.groups.contains(it))
        };
        let has_voted = self.votes.iter().any(|vote| !vote.at_client && covers(vote));
        self.bars(&Vote::of(who, false, self.since)).or_else(|| has_voted.then(|| "you have approved this".into()))
    }

    /// Why a vote does not count, if it does not.
    pub(super) fn bars(&self, vote: &Vote) -> Option<String> {
        let person = &vote.person;
        // One subject can go by two names, as when only their sign-in has an email address.
        if !vote.at_client && (same_person(person, &self.owner) || vote.keys.contains(&self.key)) {
            return Some(format!("{person} made this call, or owns the key that did; someone else must approve it"));
        }
        let missing = || self.need.missing(&self.votes).join(" and ");
        (!self.need.wants(vote)).then(|| format!("{person} can't approve this: it needs {}", missing()))
    }

    /// Whether this person's answer is the one that already stands.
    pub(super) fn has_taken(&self, who: &Who, at_client: bool, answer: &Answer) -> bool {
        let voted = |terms: Option<&Terms>| {
            let is_theirs = |vote: &Vote| same_person(&vote.person, &who.person) && vote.at_client == at_client;
            self.votes.iter().any(|vote| is_theirs(vote) && (terms.is_none() || vote.grant.as_ref() == terms))
        };
        match (self.state, answer) {
            (State::Declined, Answer::Deny { .. }) => self.denial.iter().any(|it| same_person(&it.by, &who.person)),
            (State::Pending | State::Declined | State::Expired | State::Voided, _) | (_, Answer::Deny { .. }) => false,
            (_, Answer::Approve) => voted(None),
            (_, Answer::Grant(terms)) => voted(Some(terms)),
        }
    }

    /// The calls that count as like this one, which has these arguments.
    pub(super) fn scope(&self, arguments: &str) -> Option<Scope> {
        if !self.need.may_be_granted() {
            return None;
        }
        let description = self.description.as_deref().unwrap_or_default();
        Scope::propose(&self.tool, description, arguments, &self.preview, &self.places)
    }

    /// Whether a grant on this approval could release `other`, whatever their arguments.
    pub(super) fn is_sibling(&self, other: &Self) -> bool {
        other.id != self.id
            && (&other.key, &other.upstream, &other.tool) == (&self.key, &self.upstream, &self.tool)
            && other.groups == self.groups
            && other.tool_digest == self.tool_digest
            && other.need.approvers == self.need.approvers
            && other.need.is_within(&self.need.rules, self.need.by_class)
    }

    pub(super) fn status(&self) -> Status {
        match self.state {
            State::Pending => Status::Pending,
            State::Approved => Status::Approved,
            State::Expired => Status::Expired,
            State::Voided => Status::Voided,
            State::Declined => self.denial.clone().map_or(Status::Voided, Status::Declined),
            State::Running | State::Done | State::Undelivered => Status::Spent(Spent {
                approval_id: self.id.clone(),
                call_id: self.call_id.clone().unwrap_or_default(),
                state: self.state,
                until: self.answers_until(),
            }),
        }
    }

    /// Identical calls that arrive before this get this approval's answer, and later ones open another.
    pub(super) fn answers_until(&self) -> Time {
        match self.state {
            State::Pending | State::Approved => self.expires,
            State::Running | State::Undelivered => self.since + SPENT_FOR,
            State::Declined => self.since + DECLINED_FOR,
            State::Done => self.since,
            State::Expired | State::Voided => Time::MIN_UTC,
        }
    }

    /// When this call, or else the identical one before it, ended with its outcome delivered.
    pub(super) fn last_ran(&self) -> Option<Time> {
        if self.state == State::Done { Some(self.since) } else { self.ran_before }
    }

    pub(super) fn turn(&mut self, state: State, now: Time) {
        (self.state, self.since) = (state, now);
    }

    /// Takes on what the policy asks now. False if it asked the same.
    pub(super) fn require(&mut self, need: &Need, now: Time) -> bool {
        let shown = |over: &Over| self.need.budgets.iter().any(|shown| shown.rule == over.rule);
        let exceeds_more = !need.budgets.iter().all(shown);
        if !exceeds_more && need.rules == self.need.rules && need.approvers == self.need.approvers {
            return false;
        }
        // Nobody has agreed to exceed a budget that they were not shown, and a grant covers only what it was given for.
        if exceeds_more || self.grant.take().is_some() {
            self.votes.clear();
        }
        self.need = need.clone();
        let state = if need.is_met_by(&self.votes) { State::Approved } else { State::Pending };
        if state != self.state {
            self.turn(state, now);
        }
        true
    }
}

/// What the model and whoever decides are told of [`Approval::ran_before`].
pub fn repeat_warning(ran: Time, now: Time) -> String {
    let ago = Span(Duration::from_secs((now - ran).num_seconds().max(1).unsigned_abs()));
    format!("An identical call was approved and ran {ago} ago. Approving this one runs it again.")
}

impl Need {
    /// The built-in rule that keeps a wrapped server from switching Tidegate off.
    pub const SELF_RULE: &str = "tidegate-self";

    /// No grant lifts a budget or [`Self::SELF_RULE`], and none is given on a call that they stop.
    pub fn may_be_granted(&self) -> bool {
        self.budgets.is_empty() && !self.rules.iter().any(|rule| rule == Self::SELF_RULE)
    }

    pub(super) fn is_met_by(&self, votes: &[Vote]) -> bool {
        self.quorums().all(|quorum| quorum.is_met_by(votes))
    }

    /// Whether it asks for nothing but what these rules, and perhaps the class, ask.
    pub(super) fn is_within(&self, rules: &[String], by_class: bool) -> bool {
        self.may_be_granted() && (by_class || !self.by_class) && self.rules.iter().all(|rule| rules.contains(rule))
    }

    /// Whether this vote would count for anything.
    fn wants(&self, vote: &Vote) -> bool {
        self.quorums().any(|quorum| counts(quorum.0, vote))
    }

    /// Whether one person's yes may not be enough.
    pub fn takes_several(&self) -> bool {
        self.approvers.len() > 1 || self.quorums().any(|quorum| quorum.lacks(&[]) > 1)
    }

    /// Whether the person at the client should be asked.
    pub fn asks_user(&self) -> bool {
        self.approvers.contains(&Approvers::User)
    }

    /// Why the call stopped, as a clause for whoever decides.
    pub fn why(&self, class: Class) -> String {
        let class = self.by_class.then(|| format!("the tool is {class}"));
        let rules = self.rules.iter().map(|rule| format!("rule {rule} asks for approval"));
        let budgets = (self.budgets.iter())
            .map(|over| format!("it would exceed budget {}, of which {} is left", over.rule, over.left.normalize()));
        class.into_iter().chain(rules).chain(budgets).collect::<Vec<_>>().join(", and ")
    }

    /// What is still missing after these votes, such as `1 more from group editors`.
    pub fn missing(&self, votes: &[Vote]) -> Vec<String> {
        let describe = |quorum: Quorum<'_>| match quorum.0 {
            Approvers::User => "the person at the client, or an approver".into(),
            Approvers::Group { group: Some(group), .. } => format!("{} more from group {group}", quorum.lacks(votes)),
            Approvers::Group { group: None, .. } => format!("{} more from any approver", quorum.lacks(votes)),
        };
        self.quorums().filter(|quorum| !quorum.is_met_by(votes)).map(describe).collect()
    }

    fn quorums(&self) -> impl Iterator<Item = Quorum<'_>> {
        static ANYONE: Approvers = Approvers::Group { group: None, count: 1 };
        self.approvers.iter().chain(self.approvers.is_empty().then_some(&ANYONE)).map(Quorum)
    }
}

struct Quorum<'a>(&'a Approvers);

impl Quorum<'_> {
    fn is_met_by(&self, votes: &[Vote]) -> bool {
        self.lacks(votes) == 0
    }

    /// An approval holds one vote per person, besides the one from the client.
    fn lacks(&self, votes: &[Vote]) -> usize {
        let wanted = match self.0 {
            Approvers::User => 1,
            Approvers::Group { count, .. } => (*count as usize).max(1),
        };
        wanted.saturating_sub(votes.iter().filter(|vote| counts(self.0, vote)).count())
    }
}

/// The operator is in every group, since whoever can write the store could make a key in any.
fn counts(approvers: &Approvers, vote: &Vote) -> bool {
    match approvers {
        Approvers::User => true,
        Approvers::Group { .. } if vote.at_client => false,
        Approvers::Group { group, .. } => {
            vote.is_operators() || group.as_ref().is_none_or(|group| vote.groups.contains(group))
        }
    }
}
