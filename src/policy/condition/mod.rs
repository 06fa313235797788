//! CEL expressions over a call.
//!
//! The `cel` crate parses them; they are evaluated here, on the arguments in place. Standard CEL calls
//! `"5000" != 5000` true and gives a string a `size()`, while the server behind us turns that string into a number
//! or a list. Here every clash of types is an error, and all numbers are one exact decimal type.

mod check;
mod compile;
mod eval;
mod functions;
mod kinds;
mod network;
mod pattern;
mod strings;
mod time;
mod tree;
mod value;

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rust_decimal::Decimal;

use super::call::Call;
use super::written::written_as;
use super::{History, Target, ToolPattern};
use crate::catalog::Tool;
use crate::principal::Caller;
use crate::units::Time;
use crate::wire::strict;
pub(super) use eval::Foreseen;
use kinds::Kinds;
pub use tree::Step;
use tree::{Fact, Program};
use value::Val;

/// A compiled expression. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Expression(Arc<Program>, Kinds);

/// An expression that is true or false.
#[derive(Debug, Clone)]
pub struct Condition(Expression);

impl Expression {
    pub(super) fn reads_arguments(&self) -> bool {
        self.0.reads_arguments
    }

    /// Whether it looks at what is called, with what, or at earlier calls.
    pub(super) fn reads_the_call(&self) -> bool {
        let is_of_tool = |fact: &Fact| matches!(fact, Fact::Name | Fact::Class);
        self.0.reads_arguments || !self.0.recalls.is_empty() || self.0.facts.iter().any(is_of_tool)
    }

    /// The strings that it may be looking for among the caller's scopes.
    pub(super) fn scopes(&self) -> &[String] {
        if self.0.facts.contains(&Fact::Scopes) { &self.0.texts[..] } else { &[] }
    }

    pub(super) fn claims(&self) -> &[String] {
        &self.0.claims
    }

    pub(super) fn reads_groups(&self) -> bool {
        self.0.facts.contains(&Fact::Groups)
    }

    pub(super) fn reads_caller(&self) -> bool {
        let is_of_caller =
            |fact: &Fact| !matches!(fact, Fact::Name | Fact::Class | Fact::CallClass | Fact::Upstream | Fact::Now);
        !self.0.recalls.is_empty() || !self.0.claims.is_empty() || self.0.facts.iter().any(is_of_caller)
    }

    pub(super) fn may_be_a_number(&self) -> bool {
        self.1.may_be(kinds::NUMBER)
    }

    pub(super) fn may_be_a_label(&self) -> bool {
        self.1.without(kinds::LIST.or(kinds::OBJECT).or(kinds::NULL).or(kinds::TYPE)) != kinds::NONE
    }

    pub(super) fn is_guarded(&self) -> bool {
        self.0.guarded
    }

    /// The arguments that are read by name.
    pub(super) fn paths(&self) -> impl Iterator<Item = &[Step]> {
        self.0.paths.iter().map(Vec::as_slice)
    }

    pub(super) fn recalls(&self) -> &[(ToolPattern, Duration)] {
        &self.0.recalls
    }

    pub(super) fn number(&self, call: &Call<'_>) -> Result<Decimal, String> {
        match eval::run(&self.0, call)? {
            Val::Number(number) => Ok(number),
            other => Err(format!("`{self}` is {}, not a number", other.kind())),
        }
    }

    /// The value as text, to count by.
    pub(super) fn label(&self, call: &Call<'_>) -> Result<String, String> {
        let value = eval::run(&self.0, call)?;
        value.to_text().ok_or_else(|| format!("`{self}` is {}, not a string or a number", value.kind()))
    }
}

impl Condition {
    pub(super) fn holds(&self, call: &Call<'_>) -> Result<bool, String> {
        eval::run(&self.0.0, call)?.truth()
    }

    /// Whether it holds for a call that no caller made and that has no history, such as a model's in an eval.
    pub fn holds_for(&self, tool: &Tool, arguments: strict::Node<'_>, now: Time) -> Result<bool, String> {
        let (class, caller, history) = (tool.class(), &Caller::agent("eval"), &History::default());
        let target = Target::Tool { name: &tool.name, tool: Some(tool), class };
        self.holds(&Call { upstream: "default", target, class, arguments, disk: None, caller, now, history })
    }

    /// What the caller and the tool alone settle. The rest of `call` is not looked at.
    pub(super) fn foresee(&self, call: &Call<'_>) -> Foreseen {
        eval::foresee(&self.0.0, call)
    }
}

impl Deref for Condition {
    type Target = Expression;

    fn deref(&self) -> &Expression {
        &self.0
    }
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let program = compile::compile(source.trim())?;
        let gives =
            check::check(&program).map_err(|cause| format!("part of this expression can only fail: {cause}"))?;
        Ok(Self(Arc::new(program), gives))
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let expression: Expression = source.parse()?;
        if expression.1.may_be(kinds::BOOL) {
            return Ok(Self(expression));
        }
        Err(format!("`{expression}` is never true or false; compare it with something, as in `args.amount > 50`"))
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.source)
    }
}

written_as!(Expression, "a CEL expression such as args.amount", { "type": ["string", "number"] });
written_as!(Condition, "a CEL condition such as args.amount > 50; quote one that starts with ! [ or {", {
    "type": ["string", "boolean"]
});
