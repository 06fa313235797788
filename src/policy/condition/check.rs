//! Finding, when an expression loads, any part of it that could only ever be an error.

use chrono::TimeDelta;
use rust_decimal::Decimal;

use super::eval;
use super::functions::{Function, Run};
use super::kinds::{ABSENT, ANY, BOOL, DURATION, JSON, Kinds, LIST, NONE, NUMBER, OBJECT, TEXT, TIME, TYPE};
use super::tree::{Fact, Gives, Loop, Node, Program};
use super::value::{Entries, Outcome, Val};
use crate::units::Time;

/// What the whole expression may give.
pub(super) fn check(program: &Program) -> Result<Kinds, String> {
    let mut checker = Checker { program, variables: Vec::new(), outermost_read: usize::MAX };
    checker.node(&program.root)
}

struct Checker<'p> {
    program: &'p Program,
    variables: Vec<Kinds>,
    /// What the part being checked depends on: 0 for the call, `n` for the nth variable, else `usize::MAX`.
    outermost_read: usize,
}

impl<'p> Checker<'p> {
    fn node(&mut self, node: &'p Node) -> Result<Kinds, String> {
        self.with_value(node).map(|(kinds, _)| kinds)
    }

    /// A part that depends on nothing outside itself is simply evaluated.
    fn with_value(&mut self, node: &'p Node) -> Result<(Kinds, Option<Val<'p>>), String> {
        let before = std::mem::replace(&mut self.outermost_read, usize::MAX);
        let kinds = self.infer(node)?;
        let is_constant = self.outermost_read > self.variables.len();
        self.outermost_read = self.outermost_read.min(before);
        let value = is_constant.then(|| eval::constant(self.program, node, self.variables.len())).transpose()?;
        Ok((value.as_ref().map_or(kinds, Val::kind), value))
    }

    fn expect(&mut self, node: &'p Node, wanted: Kinds) -> Result<Kinds, String> {
        fits(self.node(node)?, wanted)
    }

    fn of_the_call(&mut self, kinds: Kinds) -> Kinds {
        self.outermost_read = 0;
        kinds
    }

    fn infer(&mut self, node: &'p Node) -> Result<Kinds, String> {
        Ok(match node {
            Node::Text(_) | Node::Number(_) | Node::Json(_) => JSON,
            Node::Type(_) => TYPE,
            Node::List(items) => items.iter().try_for_each(|item| self.node(item).map(drop)).map(|()| LIST)?,
            Node::Map(entries) => {
                for [key, value] in entries {
                    self.expect(key, TEXT.or(NUMBER).or(BOOL))?;
                    self.node(value)?;
                }
                OBJECT
            }
            Node::Arguments => self.of_the_call(OBJECT),
            Node::Fact(Fact::Groups | Fact::Scopes) => self.of_the_call(LIST),
            Node::Fact(Fact::Now) => self.of_the_call(TIME),
            Node::Fact(_) => self.of_the_call(TEXT),
            Node::Claim { .. } => self.of_the_call(JSON.or(ABSENT)),
            Node::CalledRecently(_) => self.of_the_call(BOOL),
            Node::Variable(at) => {
                self.outermost_read = self.outermost_read.min(at + 1);
                self.variables[*at]
            }
            Node::Bind(pair) => {
                let value = self.node(&pair[0])?;
                self.variables.push(value);
                let kinds = self.node(&pair[1]);
                self.variables.pop();
                kinds?
            }
            Node::Select { from, key, .. } => {
                let from_kinds = self.expect(from, OBJECT.or(LIST).or(ABSENT))?;
                self.expect(key, if from_kinds == LIST { NUMBER } else { TEXT.or(NUMBER).or(BOOL) })?;
                inside(from).or(ABSENT)
            }
            Node::IsPresent(value) | Node::IsNull(value) => self.node(value).map(|_| BOOL)?,
            Node::OrValue(pair) => self.node(&pair[0])?.without(ABSENT).or(self.node(&pair[1])?),
            Node::Not(value) => self.expect(value, BOOL).map(|_| BOOL)?,
            Node::Negate(value) => self.expect(value, NUMBER.or(DURATION)).map(|_| NUMBER.or(DURATION))?,
            Node::Logic(_, pair) => self.expect(&pair[0], BOOL).and(self.expect(&pair[1], BOOL)).map(|_| BOOL)?,
            Node::Choose(parts) => {
                self.expect(&parts[0], BOOL).and(Ok(self.node(&parts[1])?.or(self.node(&parts[2])?)))?
            }
            Node::Equals(pair) => self.operator(pair, |a, b| a.equals(b).map(Val::Bool))?,
            Node::Compare(_, pair) => self.operator(pair, |a, b| a.order(b).map(|_| Val::Bool(true)))?,
            Node::Arithmetic(operator, pair) => self.operator(pair, |a, b| a.apply(*operator, b))?,
            Node::In(pair, _) => {
                self.expect(&pair[1], LIST.or(OBJECT))?;
                let wanted = if inside(&pair[1]) == TEXT { TEXT } else { ANY };
                self.expect(&pair[0], wanted).map(|_| BOOL)?
            }
            Node::Size(value, _) => self.expect(value, LIST.or(OBJECT).or(TEXT)).map(|_| NUMBER)?,
            Node::Matches(value, _) => self.expect(value, TEXT).map(|_| BOOL)?,
            Node::Call(function, operands) => self.call(function, operands)?,
            Node::Loop(repeat) => self.repeat(repeat)?,
        })
    }

    /// Tries the operator on a value of each type that its sides may have.
    fn operator(
        &mut self,
        pair: &'p [Node; 2],
        apply: impl Fn(&Val<'p>, &Val<'p>) -> Outcome<'p>,
    ) -> Result<Kinds, String> {
        let (left, right) = (self.with_value(&pair[0])?, self.with_value(&pair[1])?);
        if left.1.is_some() && right.1.is_some() {
            return Ok(ANY);
        }
        // Only a constant number stands for itself, so that a division by zero is found.
        let tried = |(kinds, value): (Kinds, Option<Val<'p>>)| match value {
            Some(number @ Val::Number(_)) => vec![number],
            _ => samples(kinds),
        };
        let (left, right) = (tried(left), tried(right));
        let (mut kinds, mut cause) = (NONE, None);
        for outcome in left.iter().flat_map(|a| right.iter().map(|b| apply(a, b))) {
            match outcome {
                Ok(value) => kinds = kinds.or(value.kind()),
                Err(error) => cause = Some(error),
            }
        }
        cause.filter(|_| kinds == NONE).map_or(Ok(kinds), Err)
    }

    fn call(&mut self, function: &Function, operands: &'p [Node]) -> Result<Kinds, String> {
        let in_function = |cause| format!("in {}(), {cause}", function.name);
        let mut values = Vec::new();
        for (operand, wanted) in operands.iter().zip(function.takes) {
            let (kinds, value) = self.with_value(operand)?;
            fits(kinds, *wanted).map_err(in_function)?;
            values.push(value);
        }
        match (function.run, function.sample) {
            (Run::OfCall(_), _) => self.outermost_read = 0,
            (Run::Pure(run), Some(sample)) => {
                let tried: Option<Vec<_>> = [Some(sample())].into_iter().chain(values.into_iter().skip(1)).collect();
                tried.map(|values| run(&values)).transpose().map_err(in_function)?;
            }
            (Run::Pure(_), None) => {}
        }
        Ok(function.gives)
    }

    fn repeat(&mut self, repeat: &'p Loop) -> Result<Kinds, String> {
        self.expect(&repeat.over, LIST.or(OBJECT))?;
        let depth = self.variables.len();
        self.variables.extend(repeat.pairs.then_some(TEXT.or(NUMBER).or(BOOL)));
        self.variables.push(inside(&repeat.over));
        repeat.keep.as_ref().map(|keep| self.expect(keep, BOOL)).transpose()?;
        let kinds = match repeat.gives {
            Gives::Settled(_) | Gives::ExactlyOne => self.expect(&repeat.body, BOOL).map(|_| BOOL),
            Gives::List => self.node(&repeat.body).map(|_| LIST),
            Gives::Map => self.node(&repeat.body).map(|_| OBJECT),
        };
        self.variables.truncate(depth);
        kinds
    }
}

fn fits(kinds: Kinds, wanted: Kinds) -> Result<Kinds, String> {
    if kinds.may_be(wanted) {
        Ok(kinds)
    } else {
        Err(format!("{} is needed where the value is {kinds}", wanted.without(ABSENT)))
    }
}

/// What the items or members of a collection may be.
fn inside(collection: &Node) -> Kinds {
    match collection {
        Node::Fact(_) => TEXT,
        Node::Arguments | Node::Json(_) => JSON,
        Node::Select { from, .. } => inside(from),
        _ => ANY,
    }
}

/// One value of each of these types. `null` equals nothing else, so it would hide a comparison that can't be made.
fn samples<'a>(kinds: Kinds) -> Vec<Val<'a>> {
    let all = [
        Val::Bool(true),
        Val::list([]),
        Val::Object(Entries::Made(Default::default())),
        Val::Type("string"),
        Val::Duration(TimeDelta::zero()),
        Val::Time(Time::default()),
        Val::Text("".into()),
        Val::Number(Decimal::ONE),
    ];
    all.into_iter().filter(|sample| kinds.may_be(sample.kind())).collect()
}
