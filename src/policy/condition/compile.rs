//! From CEL source to a tree in which every name, function and pattern is already resolved.

use std::cmp::Ordering;
use std::time::Duration;

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators as op};
use serde_json::Value;

use super::functions::{self, Function};
use super::pattern;
use super::tree::{Fact, Gives, Loop, Node, Origin, Program, Step};
use super::value::{OUT_OF_RANGE, decimal};
use crate::catalog::Class;
use crate::policy::ToolPattern;
use crate::text;
use crate::units::Span;
use crate::wire::strict::Document;

const MAX_SOURCE_BYTES: usize = 8_192;
const MAX_NESTING: u16 = 32;

const CLAIMS: &str = "caller.claims";
/// The log keeps only the claims that rules read, so each must be named.
const UNNAMED_CLAIM: &str = r#"name one claim, as in caller.claims.department, caller.claims["https://example.com/roles"] or has(caller.claims.hd)"#;

const FACTS: [(&str, Fact); 10] = [
    ("caller.key", Fact::Key),
    ("caller.owner", Fact::Owner),
    ("caller.groups", Fact::Groups),
    ("caller.scopes", Fact::Scopes),
    ("caller.plan", Fact::Plan),
    ("tool.name", Fact::Name),
    ("tool.class", Fact::Class),
    ("tool.upstream", Fact::Upstream),
    ("call.class", Fact::CallClass),
    ("now", Fact::Now),
];

const TYPES: [&str; 11] = [
    "bool",
    "int",
    "uint",
    "double",
    "string",
    "list",
    "map",
    "null_type",
    "type",
    "google.protobuf.Timestamp",
    "google.protobuf.Duration",
];

const SPECIAL_FUNCTIONS: [&str; 8] =
    ["size", "matches", "orValue", "hasValue", "called_recently", "has", "dyn", "cel.bind"];

/// The loops that have two variables.
const PAIR_LOOPS: [(&str, Gives); 6] = [
    ("all", Gives::Settled(false)),
    ("exists", Gives::Settled(true)),
    ("existsOne", Gives::ExactlyOne),
    ("exists_one", Gives::ExactlyOne),
    ("transformList", Gives::List),
    ("transformMap", Gives::Map),
];

pub(super) fn compile(source: &str) -> Result<Program, String> {
    if source.is_empty() || source.len() > MAX_SOURCE_BYTES {
        return Err(format!("an expression takes 1 to {MAX_SOURCE_BYTES} bytes; quote one that starts with `!`"));
    }
    let parser = cel::parser::Parser::new()
        .enable_optional_syntax(true)
        .enable_ident_escape_syntax(true)
        .max_recursion_depth(MAX_NESTING);
    let parsed = parser.parse(source).map_err(|failure| {
        let (column, cause) = failure.errors.first().map_or((0, ""), |error| (error.pos.1, error.msg.as_str()));
        if cause.contains("Recursion limit") {
            return format!("an expression may nest {MAX_NESTING} levels deep, and each `+` or `.` in a row is one");
        }
        let cause = cause.split(" expecting {").next().unwrap_or(cause);
        format!("not valid CEL at character {column}: {cause}. Compare with == and join with && or ||")
    })?;
    let mut compiler = Compiler::default();
    let (root, _) = compiler.node(&parsed)?;
    let Compiler { reads_arguments, facts, claims, texts, guarded, paths, recalls, .. } = compiler;
    Ok(Program { source: source.to_owned(), root, reads_arguments, facts, claims, texts, guarded, paths, recalls })
}

type Compiled = Result<(Node, Origin), String>;

#[derive(Default)]
struct Compiler {
    variables: Vec<(String, Origin)>,
    reads_arguments: bool,
    facts: Vec<Fact>,
    claims: Vec<String>,
    texts: Vec<String>,
    guarded: bool,
    paths: Vec<Vec<Step>>,
    recalls: Vec<(ToolPattern, Duration)>,
}

impl Compiler {
    fn node(&mut self, expr: &IdedExpr) -> Compiled {
        if let Some(value) = constant(expr) {
            let written = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            self.texts.extend(written.iter().filter_map(Value::as_str).map(str::to_owned));
            let node = match value {
                Value::String(text) => Node::Text(text),
                Value::Number(number) => Node::Number(decimal(&number).ok_or(OUT_OF_RANGE)?),
                other => Node::Json(Document::parse(other.to_string()).ok_or("a constant nests too deep")?.into()),
            };
            return Ok((node, Origin::Ours));
        }
        if let Some(name) = self.global_name(expr).and_then(|name| TYPES.into_iter().find(|known| *known == name)) {
            return Ok((Node::Type(name), Origin::Ours));
        }
        match &expr.expr {
            Expr::Ident(name) => self.name(name),
            Expr::Select(select) => match &select.operand.expr {
                Expr::Ident(name)
                    if matches!(name.as_str(), "caller" | "tool" | "call") && self.variable(name).is_none() =>
                {
                    let fact = self.name(&format!("{name}.{}", select.field))?;
                    Ok(if select.test { (Node::IsPresent(fact.0.into()), Origin::Ours) } else { fact })
                }
                _ => {
                    let key = Node::Text(select.field.clone());
                    let (node, origin) = self.select(&select.operand, key, select.test)?;
                    Ok(if select.test { (Node::IsPresent(node.into()), Origin::Ours) } else { (node, origin) })
                }
            },
            Expr::List(list) if list.optional_indices.is_empty() => {
                let (nodes, origin) = self.nodes(&list.elements)?;
                Ok((Node::List(nodes), origin))
            }
            Expr::Map(map) => {
                let entries = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) if !entry.optional => Ok([&entry.key, &entry.value]),
                    _ => Err("optional entries are not supported"),
                });
                let (nodes, origin) = self.nodes(entries.collect::<Result<Vec<_>, _>>()?.into_iter().flatten())?;
                let mut nodes = nodes.into_iter();
                Ok((Node::Map(std::iter::from_fn(|| Some([nodes.next()?, nodes.next()?])).collect()), origin))
            }
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            _ => Err("bytes, messages and optional items are not supported".into()),
        }
    }

    fn nodes<'e>(&mut self, exprs: impl IntoIterator<Item = &'e IdedExpr>) -> Result<(Vec<Node>, Origin), String> {
        let compiled = exprs.into_iter().map(|expr| self.node(expr)).collect::<Result<Vec<_>, _>>()?;
        let ours = compiled.iter().all(|(_, origin)| matches!(origin, Origin::Ours));
        Ok((compiled.into_iter().map(|(node, _)| node).collect(), if ours { Origin::Ours } else { Origin::Mixed }))
    }

    fn variable(&self, name: &str) -> Option<usize> {
        self.variables.iter().rposition(|(variable, _)| variable == name)
    }

    /// A dotted name that does not start with a variable.
    fn global_name(&self, expr: &IdedExpr) -> Option<String> {
        match &expr.expr {
            Expr::Ident(name) if self.variable(name).is_none() => Some(name.clone()),
            Expr::Select(select) if !select.test => {
                Some(format!("{}.{}", self.global_name(&select.operand)?, select.field))
            }
            _ => None,
        }
    }

    fn name(&mut self, name: &str) -> Compiled {
        if let Some(depth) = self.variable(name) {
            return Ok((Node::Variable(depth), self.variables[depth].1.clone()));
        }
        if name == "args" {
            self.reads_arguments = true;
            return Ok((Node::Arguments, Origin::At(Vec::new())));
        }
        if name == CLAIMS {
            return Err(UNNAMED_CLAIM.into());
        }
        let fact = FACTS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            let known = FACTS.map(|(known, _)| known).join(", ") + ", caller.claims.NAME";
            format!("`{name}` is unknown; write args.NAME for an argument, \"quotes\" around text, or one of {known}")
        })?;
        self.reads_arguments |= fact.1 == Fact::CallClass;
        self.facts.push(fact.1);
        Ok((Node::Fact(fact.1), Origin::Ours))
    }

    /// The origin of what is one step inside a value, which is noted as read.
    fn step(&mut self, origin: &Origin, step: Step) -> Origin {
        let Origin::At(path) = origin else { return origin.clone() };
        let path = [path.as_slice(), &[step]].concat();
        if !self.paths.iter().any(|known| known.starts_with(&path)) {
            self.paths.retain(|known| !path.starts_with(known));
            self.paths.push(path.clone());
        }
        Origin::At(path)
    }

    fn select(&mut self, from: &IdedExpr, key: Node, optional: bool) -> Compiled {
        if self.global_name(from).is_some_and(|name| name == CLAIMS) {
            let Node::Text(name) = key else { return Err(UNNAMED_CLAIM.into()) };
            self.claims.push(name.clone());
            return Ok((Node::Claim { name, optional }, Origin::Ours));
        }
        self.guarded |= optional;
        let (from, origin) = self.node(from)?;
        let origin = self.step(&origin, step_for(&key));
        Ok((Node::Select { from: from.into(), key: key.into(), optional }, origin))
    }

    fn call(&mut self, call: &CallExpr) -> Compiled {
        let space = call.target.as_deref().and_then(|target| self.global_name(target));
        let space = space.filter(|space| space == "sets" || space == "cel");
        let operands: Vec<_> =
            call.target.as_deref().filter(|_| space.is_none()).into_iter().chain(&call.args).collect();
        let name = space.map_or_else(|| call.func_name.clone(), |space| format!("{space}.{}", call.func_name));
        if let Some((_, gives)) = PAIR_LOOPS.iter().find(|(known, _)| *known == name) {
            return self.pair_loop(&name, *gives, &operands);
        }
        let is_null = |expr: &IdedExpr| constant(expr) == Some(Value::Null);
        let node = match (name.as_str(), operands.as_slice()) {
            ("dyn", [value]) => return self.node(value),
            ("cel.bind", [variable, value, body]) => {
                let (value, origin) = self.node(value)?;
                self.variables.push((variable_name(variable)?, origin));
                let (body, origin) = self.node(body)?;
                self.variables.pop();
                return Ok((Node::Bind([value, body].into()), origin));
            }
            (name @ (op::INDEX | op::OPT_INDEX | op::OPT_SELECT), [from, key]) => {
                let key = self.node(key)?.0;
                return self.select(from, key, name != op::INDEX);
            }
            ("orValue", [value, fallback]) => {
                let ((value, origin), (fallback, other)) = (self.node(value)?, self.node(fallback)?);
                let origin = if matches!(other, Origin::Ours) { origin } else { Origin::Mixed };
                return Ok((Node::OrValue([value, fallback].into()), origin));
            }
            (op::CONDITIONAL, [test, yes, no]) => {
                let (test, (branches, origin)) = (self.node(test)?.0, self.nodes([*yes, *no])?);
                return Ok((Node::Choose(exactly([test].into_iter().chain(branches).collect())?), origin));
            }
            (name @ (op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO), _) => {
                let (nodes, origin) = self.nodes(operands)?;
                return Ok((Node::Arithmetic(name.chars().nth(1).unwrap_or('+'), exactly(nodes)?), origin));
            }
            (op::NEGATE, [value]) => Node::Negate(self.node(value)?.0.into()),
            (op::LOGICAL_NOT, [value]) => Node::Not(self.node(value)?.0.into()),
            (name @ (op::LOGICAL_AND | op::LOGICAL_OR), _) => Node::Logic(name == op::LOGICAL_OR, self.pair(operands)?),
            (name @ (op::EQUALS | op::NOT_EQUALS), [a, b]) => {
                let equals = match (is_null(a), is_null(b)) {
                    (false, false) => equals(self.pair(operands)?)?,
                    (a_is_null, _) => Node::IsNull(self.node(if a_is_null { b } else { a })?.0.into()),
                };
                if name == op::EQUALS { equals } else { Node::Not(equals.into()) }
            }
            (op::LESS, _) => Node::Compare(Ordering::is_lt, self.pair(operands)?),
            (op::LESS_EQUALS, _) => Node::Compare(Ordering::is_le, self.pair(operands)?),
            (op::GREATER, _) => Node::Compare(Ordering::is_gt, self.pair(operands)?),
            (op::GREATER_EQUALS, _) => Node::Compare(Ordering::is_ge, self.pair(operands)?),
            (op::IN, [item, within]) => {
                let (item, (within, origin)) = (self.node(item)?.0, self.node(within)?);
                if matches!(within, Node::Arguments) {
                    self.guarded = true;
                    self.step(&origin, step_for(&item));
                }
                Node::In([item, within].into(), origin)
            }
            ("hasValue", [value]) => Node::IsPresent(self.node(value)?.0.into()),
            ("size", [value]) => self.node(value).map(|(value, origin)| Node::Size(value.into(), origin))?,
            ("matches", [value, pattern]) => {
                let pattern = pattern::compile(&quoted(pattern, "the pattern of matches()")?);
                Node::Matches(self.node(value)?.0.into(), pattern.map_err(|error| format!("in matches(): {error}"))?)
            }
            ("called_recently", [tool, within]) => {
                let within: Span = quoted(within, "the time of called_recently(), such as \"10m\",")?.parse()?;
                self.recalls.push((quoted(tool, "the tool of called_recently()")?.parse()?, within.0));
                Node::CalledRecently(self.recalls.len() - 1)
            }
            (name, _) => {
                // A function that takes no value looks at the arguments.
                self.reads_arguments |= operands.is_empty();
                Node::Call(function(name, operands.len())?, self.nodes(operands)?.0)
            }
        };
        Ok((node, Origin::Ours))
    }

    fn pair(&mut self, operands: Vec<&IdedExpr>) -> Result<Box<[Node; 2]>, String> {
        exactly(self.nodes(operands)?.0)
    }

    /// The parser has expanded `all`, `exists`, `exists_one`, `map` and `filter` into folds; this takes them back.
    fn comprehension(&mut self, fold: &ComprehensionExpr) -> Compiled {
        let (gives, keep, body) = match operation(&fold.loop_step) {
            Some((op::LOGICAL_AND, [_, test])) => (Gives::Settled(false), None, test),
            Some((op::LOGICAL_OR, [_, test])) => (Gives::Settled(true), None, test),
            Some((op::CONDITIONAL, [test, ..])) if matches!(fold.accu_init.expr, Expr::Literal(_)) => {
                (Gives::ExactlyOne, None, test)
            }
            Some((op::CONDITIONAL, [keep, step, _])) => (Gives::List, Some(keep), appended(step)?),
            _ => (Gives::List, None, appended(&fold.loop_step)?),
        };
        self.repeat(&fold.iter_range, None, fold.iter_var.clone(), keep, body, gives)
    }

    fn pair_loop(&mut self, name: &str, gives: Gives, operands: &[&IdedExpr]) -> Compiled {
        let (over, key, value, keep, body) = match (operands, gives) {
            ([over, key, value, body], _) => (over, key, value, None, body),
            ([over, key, value, keep, body], Gives::List | Gives::Map) => (over, key, value, Some(*keep), body),
            _ => return Err(format!("write list.{name}(position, item, ...); see docs/reference/conditions.md")),
        };
        self.repeat(over, Some(variable_name(key)?), variable_name(value)?, keep, body, gives)
    }

    fn repeat(
        &mut self,
        over: &IdedExpr,
        key: Option<String>,
        value: String,
        keep: Option<&IdedExpr>,
        body: &IdedExpr,
        gives: Gives,
    ) -> Compiled {
        let (over, origin) = self.node(over)?;
        let (each, depth, pairs) = (self.step(&origin, Step::Each), self.variables.len(), key.is_some());
        self.variables.extend(key.map(|key| (key, Origin::Ours)));
        self.variables.push((value, each));
        let keep = keep.map(|keep| self.node(keep)).transpose()?.map(|(keep, _)| keep);
        let (body, made) = self.node(body)?;
        self.variables.truncate(depth);
        let made = match (gives, made) {
            (Gives::Settled(_) | Gives::ExactlyOne, _) => Origin::Ours,
            (Gives::List, Origin::At(path)) if path.last() == Some(&Step::Each) => {
                Origin::At(path[..path.len() - 1].to_vec())
            }
            (_, Origin::At(_)) => Origin::Mixed,
            (_, other) => other,
        };
        Ok((Node::Loop(Loop { over, origin, pairs, keep, body, gives }.into()), made))
    }
}

/// The item that a fold's step adds to its list.
fn appended(step: &IdedExpr) -> Result<&IdedExpr, String> {
    match operation(step) {
        Some((op::ADD, [_, IdedExpr { expr: Expr::List(list), .. }])) if list.elements.len() == 1 => {
            Ok(&list.elements[0])
        }
        _ => Err("this kind of loop is not supported".into()),
    }
}

fn variable_name(expr: &IdedExpr) -> Result<String, String> {
    if let Expr::Ident(name) = &expr.expr { Ok(name.clone()) } else { Err("a variable must be a plain name".into()) }
}

fn step_for(key: &Node) -> Step {
    if let Node::Text(name) = key { Step::Member(name.clone()) } else { Step::Each }
}

fn operation(expr: &IdedExpr) -> Option<(&str, &[IdedExpr])> {
    if let Expr::Call(call) = &expr.expr { Some((&call.func_name, &call.args)) } else { None }
}

fn exactly<const N: usize>(nodes: Vec<Node>) -> Result<Box<[Node; N]>, String> {
    nodes.try_into().map_err(|_| format!("an operator needs {N} operands"))
}

/// A misspelt class would make a rule that never matches.
fn equals(pair: Box<[Node; 2]>) -> Result<Node, String> {
    if let [Node::Fact(Fact::Class | Fact::CallClass), Node::Text(class)]
    | [Node::Text(class), Node::Fact(Fact::Class | Fact::CallClass)] = &*pair
    {
        class.parse::<Class>()?;
    }
    Ok(Node::Equals(pair))
}

fn function(name: &str, count: usize) -> Result<&'static Function, String> {
    let known = functions::ALL.iter().map(|function| function.name).chain(SPECIAL_FUNCTIONS);
    match functions::ALL.iter().find(|function| function.name == name) {
        Some(function) if (count..=count + function.optional).contains(&function.takes.len()) => Ok(function),
        _ => Err(match text::nearest(name, known) {
            Some(same) if same == name => {
                format!("{name}() does not take {count} values; see docs/reference/conditions.md")
            }
            Some(near) => format!("there is no function {name}(); did you mean {near}()?"),
            None => format!("there is no function {name}(); docs/reference/conditions.md lists them"),
        }),
    }
}

fn quoted(expr: &IdedExpr, what: &str) -> Result<String, String> {
    match (constant(expr), operation(expr)) {
        (Some(Value::String(text)), _) => Ok(text),
        (_, Some(("duration", [inner]))) => quoted(inner, what),
        _ => Err(format!("{what} must be written in quotes")),
    }
}

fn constant(expr: &IdedExpr) -> Option<Value> {
    Some(match &expr.expr {
        Expr::Literal(LiteralValue::Null) => Value::Null,
        Expr::Literal(LiteralValue::Boolean(value)) => (*value.inner()).into(),
        Expr::Literal(LiteralValue::Int(value)) => (*value.inner()).into(),
        Expr::Literal(LiteralValue::UInt(value)) => (*value.inner()).into(),
        Expr::Literal(LiteralValue::Double(value)) => serde_json::Number::from_f64(*value.inner())?.into(),
        Expr::Literal(LiteralValue::String(value)) => value.inner().into(),
        Expr::List(list) if list.optional_indices.is_empty() => {
            list.elements.iter().map(constant).collect::<Option<_>>()?
        }
        Expr::Map(map) => {
            let entries = map.entries.iter().map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) if !entry.optional => {
                    Some((constant(&entry.key)?.as_str()?.to_owned(), constant(&entry.value)?))
                }
                _ => None,
            });
            Value::Object(
                entries.collect::<Option<serde_json::Map<_, _>>>().filter(|all| all.len() == map.entries.len())?,
            )
        }
        _ => return None,
    })
}
