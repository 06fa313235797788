//! A compiled expression.

use std::cmp::Ordering;
use std::fmt;
use std::time::Duration;

use regex::Regex;
use rust_decimal::Decimal;

use super::functions::Function;
use crate::policy::ToolPattern;
use crate::wire::strict::Document;

pub(super) struct Program {
    pub source: String,
    pub root: Node,
    pub reads_arguments: bool,
    pub facts: Vec<Fact>,
    /// The names of the token's claims that it reads.
    pub claims: Vec<String>,
    /// The strings that are written in it.
    pub texts: Vec<String>,
    /// Whether it ever tests for an argument before reading it.
    pub guarded: bool,
    pub paths: Vec<Vec<Step>>,
    pub recalls: Vec<(ToolPattern, Duration)>,
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

pub(super) enum Node {
    Text(String),
    Number(Decimal),
    /// Any other constant that JSON can spell.
    Json(Box<Document<'static>>),
    /// A type's name, such as `string`.
    Type(&'static str),
    List(Vec<Node>),
    Map(Vec<[Node; 2]>),
    Arguments,
    Fact(Fact),
    Claim {
        name: String,
        optional: bool,
    },
    /// A variable of a loop or of `cel.bind`, counted from the outermost.
    Variable(usize),
    /// A variable's value, then the expression that uses it.
    Bind(Box<[Node; 2]>),
    Select {
        from: Box<Node>,
        key: Box<Node>,
        optional: bool,
    },
    IsPresent(Box<Node>),
    OrValue(Box<[Node; 2]>),
    Not(Box<Node>),
    /// `||` if true is what settles it, `&&` if false is.
    Logic(bool, Box<[Node; 2]>),
    Choose(Box<[Node; 3]>),
    Equals(Box<[Node; 2]>),
    IsNull(Box<Node>),
    Compare(fn(Ordering) -> bool, Box<[Node; 2]>),
    Arithmetic(char, Box<[Node; 2]>),
    Negate(Box<Node>),
    In(Box<[Node; 2]>, Origin),
    Size(Box<Node>, Origin),
    Matches(Box<Node>, Regex),
    /// An index into [`Program::recalls`].
    CalledRecently(usize),
    Call(&'static Function, Vec<Node>),
    Loop(Box<Loop>),
}

pub(super) struct Loop {
    pub over: Node,
    pub origin: Origin,
    /// Whether it has two variables: the position or key, then the value.
    pub pairs: bool,
    /// Items that fail this are passed over.
    pub keep: Option<Node>,
    pub body: Node,
    pub gives: Gives,
}

/// What a loop makes of its body's values.
#[derive(Clone, Copy)]
pub(super) enum Gives {
    /// `exists` if true is what settles it, `all` if false is.
    Settled(bool),
    ExactlyOne,
    List,
    /// Each under the position or key that it came from.
    Map,
}

/// One step from `args` towards a value that an expression reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Member(String),
    /// Any item of a list, or any member of an object.
    Each,
}

/// Who chose a value's type. A string, a list and an object all have a size, so that matters.
#[derive(Debug, Clone)]
pub(super) enum Origin {
    /// The rule or the gateway.
    Ours,
    /// The caller, who put it at this place in the arguments.
    At(Vec<Step>),
    /// Possibly the caller.
    Mixed,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fact {
    Key,
    Owner,
    Groups,
    Scopes,
    Plan,
    Name,
    Class,
    CallClass,
    Upstream,
    Now,
}
