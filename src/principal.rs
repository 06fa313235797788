//! Who is calling, however they proved it, and what they may do.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The person that the local command line and its console links count as.
pub const OPERATOR: &str = "operator";
/// The key under which an endpoint fetches the lists that many callers share.
pub const LISTER: &str = "tidegate:lists";
/// The plan of a caller who was given none.
pub const DEFAULT_PLAN: &str = "default";

/// The identity that limits, budgets, approvals and the audit log attach to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// A key's name, `jwt:<subject>`, `user:<OS user>` or `anonymous`. Key names hold no colon, so these never meet.
    pub key: String,
    /// The person who answers for this caller.
    pub owner: Option<String>,
    pub groups: Vec<String>,
    pub scopes: Vec<String>,
    pub plan: String,
    pub role: Role,
    /// Who issued the caller's OAuth token, if it came with one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// The calls that an approver's or an auditor's key may see.
    #[serde(default, skip_serializing_if = "Selector::is_all")]
    pub only: Selector,
    #[serde(skip)]
    pub claims: Claims,
}

/// The claims of a verified token, parsed and as JSON text. A key has none. Cheap to clone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Claims(Option<Arc<(Map<String, Value>, String)>>);

impl Claims {
    pub fn new(claims: Map<String, Value>) -> Self {
        let text = serde_json::to_string(&claims).unwrap_or_default();
        Self(Some(Arc::new((claims, text))))
    }

    pub fn all(&self) -> Option<&Map<String, Value>> {
        self.0.as_ref().map(|claims| &claims.0)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.all()?.get(name)
    }

    pub fn json(&self) -> &str {
        self.0.as_ref().map_or("{}", |claims| &claims.1)
    }
}

impl Caller {
    /// An agent on the default plan, in no group.
    pub fn agent(key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            owner: None,
            groups: Vec::new(),
            scopes: Vec::new(),
            plan: DEFAULT_PLAN.into(),
            role: Role::Agent,
            issuer: None,
            only: Selector::default(),
            claims: Claims::default(),
        }
    }

    /// An agent that came with an OAuth token.
    pub fn token(issuer: &str, subject: &str) -> Self {
        Self { issuer: Some(issuer.into()), ..Self::agent(format!("jwt:{subject}")) }
    }

    /// Whether the caller came with an OAuth token. Those expire routinely, which must not cut off a running call.
    pub fn has_token(&self) -> bool {
        self.key.starts_with("jwt:")
    }

    /// The person behind the caller; a key with no owner stands for itself.
    pub fn person(&self) -> &str {
        self.owner.as_deref().unwrap_or(&self.key)
    }
}

/// Whether two names are one person's. Directories and people don't agree on case.
pub fn same_person(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { a.to_lowercase() == b.to_lowercase() }
}

/// What someone proved in order to act.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    /// Access to the state itself: the local command line, and the console links that it prints.
    Operator,
    /// A [`Caller::key`] that is not a token's.
    Key(String),
    Token {
        issuer: String,
        subject: String,
    },
}

impl Principal {
    /// Its name in the log and in rules. The operator has none.
    pub fn key(&self) -> Option<String> {
        match self {
            Self::Operator => None,
            Self::Key(name) => Some(name.clone()),
            Self::Token { issuer, subject } => Some(Caller::token(issuer, subject).key),
        }
    }
}

/// Someone who decides or administers. Never read from a request: it comes from what they proved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Who {
    pub principal: Principal,
    pub person: String,
    pub groups: Vec<String>,
    pub role: Role,
    pub view: View,
}

impl Who {
    pub fn operator() -> Self {
        let (person, view) = (OPERATOR.into(), View::default());
        Self { principal: Principal::Operator, person, groups: Vec::new(), role: Role::Admin, view }
    }

    pub fn of(caller: &Caller) -> Self {
        let principal = match (&caller.issuer, caller.key.strip_prefix("jwt:")) {
            (Some(issuer), Some(subject)) => Principal::Token { issuer: issuer.clone(), subject: subject.into() },
            _ => Principal::Key(caller.key.clone()),
        };
        let view = View::any_of(vec![caller.only.clone()]);
        Self { principal, person: caller.person().into(), groups: caller.groups.clone(), role: caller.role, view }
    }

    /// Someone with a limited view has no right that reaches beyond single calls.
    pub fn may(&self, right: Right) -> bool {
        self.role.has(right) && !(self.view.is_limited() && matches!(right, Right::Audit | Right::Manage))
    }

    /// Whether they may see a call to `upstream` by a caller in `groups`.
    pub fn sees(&self, upstream: &str, groups: &[String]) -> bool {
        self.role.has(Right::Read) && self.view.has_call(upstream, groups)
    }
}

/// Some calls. A call must match both lists, and an empty list matches every call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selector {
    /// Calls to any of these upstreams.
    pub upstreams: Vec<String>,
    /// Calls by a caller in any of these groups.
    pub groups: Vec<String>,
}

impl Selector {
    pub fn is_all(&self) -> bool {
        self.upstreams.is_empty() && self.groups.is_empty()
    }

    pub fn has_call(&self, upstream: &str, groups: &[String]) -> bool {
        self.has_upstream(upstream) && (self.groups.is_empty() || self.groups.iter().any(|it| groups.contains(it)))
    }

    fn has_upstream(&self, upstream: &str) -> bool {
        self.upstreams.is_empty() || self.upstreams.iter().any(|name| name == upstream)
    }
}

/// The calls that someone may see: those of any of some selectors, or by default all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct View(Option<Vec<Selector>>);

impl View {
    /// With no selectors, it has no calls.
    pub fn any_of(selectors: Vec<Selector>) -> Self {
        Self(Some(selectors).filter(|selectors| !selectors.iter().any(Selector::is_all)))
    }

    /// `None` if it has every call.
    pub fn selectors(&self) -> Option<&[Selector]> {
        self.0.as_deref()
    }

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    pub fn has_call(&self, upstream: &str, groups: &[String]) -> bool {
        self.0.as_ref().is_none_or(|any| any.iter().any(|selector| selector.has_call(upstream, groups)))
    }

    /// Whether it has some calls to this upstream.
    pub fn has_upstream(&self, upstream: &str) -> bool {
        self.0.as_ref().is_none_or(|any| any.iter().any(|selector| selector.has_upstream(upstream)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// Use tools through the gateway.
    Call,
    /// Open the console and the admin API, and read the calls in one's view.
    Read,
    /// Approve, deny, and give and revoke grants.
    Decide,
    /// Read what is not about one call, such as the keys.
    Audit,
    /// Change keys, freezes and tool definitions.
    Manage,
}

/// A named set of rights.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Calls tools through the gateway
    Agent,
    /// Also opens the console and decides approvals
    Approver,
    /// Reads everything. Calls no tools, and changes and decides nothing
    Auditor,
    /// An approver who also manages keys, freezes and tool definitions
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Approver => "approver",
            Self::Auditor => "auditor",
            Self::Admin => "admin",
        }
    }

    pub fn has(self, right: Right) -> bool {
        match self {
            Self::Agent => right == Right::Call,
            Self::Approver => matches!(right, Right::Call | Right::Read | Right::Decide),
            Self::Auditor => matches!(right, Right::Read | Right::Audit),
            Self::Admin => true,
        }
    }
}
