//! Evaluating a compiled expression, within a fixed amount of work.

use std::borrow::Cow;
use std::rc::Rc;

use smallvec::SmallVec;

use super::functions::{self, Function};
use super::kinds::{BOOL, NUMBER, TEXT};
use super::tree::{Fact, Gives, Loop, Node, Origin, Program, Step};
use super::value::{Entries, Outcome, TOO_LARGE, Val, settle};
use crate::catalog::Field;
use crate::policy::call::Call;

/// The most work for one expression: a step is one operation, one item or 32 bytes of text.
const MAX_STEPS: usize = 1_000_000;

pub(super) fn run<'a>(program: &'a Program, call: &Call<'a>) -> Outcome<'a> {
    Run::new(program, Some(call)).eval(&program.root)
}

/// What a condition gives for every call that one caller can make of one tool.
#[derive(Clone, Copy)]
pub(in crate::policy) enum Foreseen {
    Holds,
    DoesNotHold,
    Errs,
    /// It depends on the call.
    Open,
}

/// Takes all that varies between calls as an error, which `false && ...` and `true || ...` outweigh.
pub(super) fn foresee<'a>(program: &'a Program, call: &Call<'a>) -> Foreseen {
    let mut run = Run { foresees: true, ..Run::new(program, Some(call)) };
    match run.truth(&program.root) {
        Ok(true) => Foreseen::Holds,
        Ok(false) => Foreseen::DoesNotHold,
        Err(_) if run.met_unknown => Foreseen::Open,
        Err(_) => Foreseen::Errs,
    }
}

/// Evaluates a part that reads neither the call nor any of the `variables` around it.
pub(super) fn constant<'a>(program: &'a Program, node: &'a Node, variables: usize) -> Outcome<'a> {
    Run { variables: vec![Ok(Val::Null); variables], ..Run::new(program, None) }.eval(node)
}

struct Run<'a, 'c> {
    program: &'a Program,
    call: Option<&'c Call<'a>>,
    variables: Vec<Outcome<'a>>,
    steps: usize,
    foresees: bool,
    met_unknown: bool,
}

impl<'a, 'c> Run<'a, 'c> {
    fn new(program: &'a Program, call: Option<&'c Call<'a>>) -> Self {
        Self { program, call, variables: Vec::new(), steps: 0, foresees: false, met_unknown: false }
    }

    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS { Err(TOO_LARGE.into()) } else { Ok(()) }
    }

    /// Charges for a string that had to be decoded or copied.
    fn paid(&mut self, value: Outcome<'a>) -> Outcome<'a> {
        if let Ok(text @ Val::Text(Cow::Owned(_))) = &value {
            self.spend(text.weight())?;
        }
        value
    }

    fn call(&self) -> Result<&'c Call<'a>, String> {
        self.call.ok_or_else(|| "there is no call to look at".into())
    }

    /// The call, for what varies from one call to the next.
    fn this_call(&mut self) -> Result<&'c Call<'a>, String> {
        if self.foresees {
            self.met_unknown = true;
            return Err("the call is not known yet".into());
        }
        self.call()
    }

    /// A value that is about to be read from end to end.
    fn whole(&mut self, node: &'a Node) -> Outcome<'a> {
        let value = self.eval(node)?;
        self.spend(value.weight())?;
        Ok(value)
    }

    fn truth(&mut self, node: &'a Node) -> Result<bool, String> {
        self.eval(node)?.truth()
    }

    fn eval(&mut self, node: &'a Node) -> Outcome<'a> {
        self.spend(1)?;
        let truth = match node {
            Node::Json(value) => return Val::of(value.root()),
            Node::Text(text) => return Ok(Val::Text(text.into())),
            Node::Type(name) => return Ok(Val::Type(name)),
            Node::Map(entries) => return self.map(entries),
            Node::Number(number) => return Ok(Val::Number(*number)),
            Node::List(items) => {
                return items.iter().map(|item| self.eval(item)).collect::<Result<Vec<_>, _>>().map(Val::list);
            }
            Node::Arguments => return Val::of(self.this_call()?.arguments),
            Node::Fact(Fact::Now) => return Ok(Val::Time(self.this_call()?.now)),
            // A denial can send the holder of a token to ask for more scopes.
            Node::Fact(Fact::Scopes) if self.call()?.caller.has_token() => {
                return Ok(fact_of(self.this_call()?, Fact::Scopes));
            }
            Node::Fact(fact) => return Ok(fact_of(self.call()?, *fact)),
            Node::Claim { name, optional } => {
                // A claim that is null counts as missing, as it does in the log.
                return match self.call()?.caller.claims.get(name).filter(|claim| !claim.is_null()) {
                    Some(claim) => Val::of_value(claim),
                    None if *optional => Ok(Val::Absent),
                    None => Err(format!("the caller has no claim `{name}`")),
                };
            }
            Node::Variable(at) => return self.paid(self.variables[*at].clone()),
            Node::Bind(pair) => {
                let value = self.eval(&pair[0]);
                self.variables.push(value);
                let result = self.eval(&pair[1]);
                self.variables.pop();
                return result;
            }
            Node::Negate(value) => {
                return match self.eval(value)? {
                    Val::Duration(length) => Val::duration(Some(-length)),
                    other => Ok(Val::Number(-other.number()?)),
                };
            }
            Node::Select { from, key, optional } => return self.select(from, key, *optional),
            Node::OrValue(pair) => {
                return match self.eval(&pair[0])? {
                    Val::Absent => self.eval(&pair[1]),
                    value => Ok(value),
                };
            }
            Node::Choose(parts) => {
                return self.truth(&parts[0]).and_then(|yes| self.eval(&parts[if yes { 1 } else { 2 }]));
            }
            Node::Arithmetic(operator, pair) => {
                return self.whole(&pair[0])?.apply(*operator, &self.whole(&pair[1])?);
            }
            Node::Size(value, origin) => return self.size(value, origin),
            Node::Call(function, operands) => return self.apply(function, operands),
            Node::Loop(repeat) => return self.repeat(repeat),
            Node::IsPresent(value) => !matches!(self.eval(value)?, Val::Absent),
            Node::IsNull(value) => match self.eval(value)? {
                absent @ Val::Absent => return absent.wanted("a value"),
                value => matches!(value, Val::Null),
            },
            Node::Not(value) => !self.truth(value)?,
            Node::Logic(decisive, pair) => settle(pair.iter().map(|side| self.truth(side)), *decisive)?,
            Node::Equals(pair) => self.whole(&pair[0])?.equals(&self.whole(&pair[1])?)?,
            Node::Compare(test, pair) => test(self.whole(&pair[0])?.order(&self.whole(&pair[1])?)?),
            Node::In(pair, origin) => self.contains(&pair[1], origin, &pair[0])?,
            Node::Matches(value, pattern) => pattern.is_match(self.whole(value)?.text()?),
            Node::CalledRecently(at) => {
                let (tool, within) = &self.program.recalls[*at];
                self.spend(self.call()?.history.0.len())?;
                self.this_call()?.sent_recently(tool, *within)
            }
        };
        Ok(Val::Bool(truth))
    }

    fn apply(&mut self, function: &Function, operands: &'a [Node]) -> Outcome<'a> {
        let operands = operands.iter().map(|operand| self.whole(operand)).collect::<Result<SmallVec<[_; 3]>, _>>()?;
        self.spend((function.cost)(&operands, self.call.and_then(|call| call.disk)))?;
        let value = match function.run {
            functions::Run::Pure(run) => run(&operands),
            functions::Run::OfCall(run) => run(&operands, self.this_call()?),
        };
        let value = value.map_err(|cause| format!("in {}(), {cause}", function.name))?;
        self.spend(value.weight())?;
        Ok(value)
    }

    fn map(&mut self, entries: &'a [[Node; 2]]) -> Outcome<'a> {
        let mut made: Vec<[Val<'a>; 2]> = Vec::new();
        for [key, value] in entries {
            let key = self.whole(key)?;
            self.spend(made.len())?;
            if !key.kind().may_be(TEXT.or(NUMBER).or(BOOL)) {
                return key.wanted("a string, a number or a boolean");
            }
            if made.iter().any(|[earlier, _]| earlier.equals(&key) == Ok(true)) {
                return Err("a map has the same key twice".into());
            }
            made.push([key, self.eval(value)?]);
        }
        Ok(Val::Object(Entries::Made(Rc::new(made))))
    }

    fn select(&mut self, from: &'a Node, key: &'a Node, optional: bool) -> Outcome<'a> {
        // A key that the caller chose is a value, and values stay out of causes.
        let shown = || match key {
            Node::Text(name) => format!("`{name}`"),
            _ => "the item".to_owned(),
        };
        let found = match (self.eval(from)?, self.whole(key)?) {
            (Val::Absent, _) => return Ok(Val::Absent),
            (Val::Object(entries), key) => {
                self.spend(entries.weight_of_keys())?;
                entries.get(&key)?
            }
            (Val::List(items), at @ Val::Number(_)) => {
                let at = usize::try_from(at.integer()?).unwrap_or(usize::MAX);
                self.spend(items.len_up_to(at))?;
                items.get(at)
            }
            (other, key) => {
                return Err(format!("{} can't be looked up by {} in {}", shown(), key.kind(), other.kind()));
            }
        };
        self.paid(
            found.unwrap_or_else(|| if optional { Ok(Val::Absent) } else { Err(format!("{} is missing", shown())) }),
        )
    }

    /// Refuses a collection whose type the caller chose. A server may turn the string `"[1,2,3]"` into a list, so
    /// where the schema does not say which is meant, only a list is taken.
    fn vouch(&self, value: &Val<'_>, origin: &Origin) -> Result<(), String> {
        let json_type = match value {
            Val::Text(_) => "string",
            Val::Object(_) => "object",
            _ => "array",
        };
        let declared = match origin {
            Origin::Ours => return Ok(()),
            Origin::At(path) if path.is_empty() => return Ok(()),
            Origin::At(path) => self.call()?.target.tool().map(|tool| path.iter().fold(tool.arguments(), step_into)),
            Origin::Mixed => None,
        };
        let trusted = match declared {
            Some(field) if json_type == "array" => {
                field.types().next().is_none() || field.types().any(|name| name == "array")
            }
            Some(field) => field.is_only(json_type),
            None => json_type == "array",
        };
        if trusted {
            Ok(())
        } else {
            Err(format!("the value is {}, which is not the type that the schema gives it", value.kind()))
        }
    }

    /// A value and who chose its type: the rule did, if it is the fallback of `orValue`.
    fn collection<'o>(&mut self, node: &'a Node, origin: &'o Origin) -> Result<(Val<'a>, &'o Origin), String> {
        match (node, origin) {
            (Node::OrValue(pair), Origin::At(_)) => match self.eval(&pair[0])? {
                Val::Absent => Ok((self.eval(&pair[1])?, &Origin::Ours)),
                value => Ok((value, origin)),
            },
            _ => Ok((self.eval(node)?, origin)),
        }
    }

    fn size(&mut self, node: &'a Node, origin: &Origin) -> Outcome<'a> {
        let (value, origin) = self.collection(node, origin)?;
        let size = match &value {
            Val::List(items) => items.len(),
            Val::Object(entries) => entries.len(),
            Val::Text(text) => self.spend(value.weight()).map(|()| text.chars().count())?,
            other => return other.wanted("a list"),
        };
        self.spend(if value.kind() == TEXT { 0 } else { size })?;
        self.vouch(&value, origin)?;
        Ok(Val::Number(size.into()))
    }

    fn contains(&mut self, within: &'a Node, origin: &Origin, item: &'a Node) -> Result<bool, String> {
        let (item, (within, origin)) = (self.whole(item)?, self.collection(within, origin)?);
        match &within {
            Val::List(items) => {
                self.spend(within.weight())?;
                settle(items.iter().map(|candidate| candidate?.equals(&item)), true)
            }
            Val::Object(entries) => {
                self.spend(entries.weight_of_keys())?;
                self.vouch(&within, origin)?;
                Ok(entries.get(&item)?.is_some())
            }
            other => other.wanted("a list"),
        }
    }

    fn repeat(&mut self, repeat: &'a Loop) -> Outcome<'a> {
        let (over, origin) = self.collection(&repeat.over, &repeat.origin)?;
        match &over {
            Val::Object(entries) => {
                self.vouch(&over, origin)?;
                self.spend(entries.len())?;
                let turns =
                    entries.iter().map(|(key, value)| if repeat.pairs { (key, value) } else { (Val::Null, Ok(key)) });
                self.gather(repeat, turns)
            }
            other => {
                self.spend(other.items()?.len())?;
                self.gather(repeat, other.items()?.iter().enumerate().map(|(at, item)| (Val::Number(at.into()), item)))
            }
        }
    }

    /// Each turn is a position or key, and a value.
    fn gather(&mut self, repeat: &'a Loop, turns: impl Iterator<Item = (Val<'a>, Outcome<'a>)>) -> Outcome<'a> {
        let kept = turns.filter_map(|(key, value)| {
            let depth = self.variables.len();
            let made = self.turn(repeat, key.clone(), value);
            self.variables.truncate(depth);
            made.transpose().map(|made| made.map(|value| [key, value]))
        });
        match repeat.gives {
            Gives::Settled(decisive) => settle(kept.map(|made| made?[1].truth()), decisive).map(Val::Bool),
            Gives::ExactlyOne => {
                Ok(Val::Bool(kept.map(|made| made?[1].truth().map(usize::from)).sum::<Result<usize, _>>()? == 1))
            }
            Gives::List => kept.map(|made| made.map(|[_, value]| value)).collect::<Result<Vec<_>, _>>().map(Val::list),
            Gives::Map => Ok(Val::Object(Entries::Made(Rc::new(kept.collect::<Result<_, _>>()?)))),
        }
    }

    fn turn(&mut self, repeat: &'a Loop, key: Val<'a>, value: Outcome<'a>) -> Result<Option<Val<'a>>, String> {
        let value = self.paid(value)?;
        self.variables.extend(repeat.pairs.then_some(Ok(key)));
        self.variables.push(Ok(value));
        let is_kept = repeat.keep.as_ref().map_or(Ok(true), |keep| self.truth(keep))?;
        is_kept.then(|| self.eval(&repeat.body)).transpose()
    }
}

fn fact_of<'a>(call: &Call<'a>, fact: Fact) -> Val<'a> {
    let Call { caller, target, upstream, now, .. } = *call;
    let text: &'a str = match fact {
        Fact::Key => &caller.key,
        Fact::Owner => caller.person(),
        Fact::Plan => &caller.plan,
        Fact::Name => target.name(),
        Fact::Class => target.class().as_str(),
        Fact::CallClass => call.class.as_str(),
        Fact::Upstream => upstream,
        Fact::Groups => return Val::texts(&caller.groups),
        Fact::Scopes => return Val::texts(&caller.scopes),
        Fact::Now => return Val::Time(now),
    };
    Val::Text(text.into())
}

fn step_into<'s>(field: Field<'s>, step: &Step) -> Field<'s> {
    match step {
        Step::Member(name) => field.member(name),
        Step::Each => field.item(),
    }
}
