//! An approval, and the rules of who may give it. Nothing here does I/O.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::catalog::Class;
use crate::limit::Over;
use crate::policy::Approvers;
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

/// How long a grant lasts, and how many calls it lets through, the approved one included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub minutes: u32,
    pub calls: u32,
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
    pub(super) fn is_met_by(&self, votes: &[Vote]) -> bool {
        self.quorums().all(|quorum| quorum.is_met_by(votes))
    }

    /// Whether this vote would count for anything.
    pub(super) fn wants(&self, vote: &Vote) -> bool {
        self.quorums().any(|quorum| counts(quorum.0, vote))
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
            vote.person == crate::auth::OPERATOR || group.as_ref().is_none_or(|group| vote.groups.contains(group))
        }
    }
}
