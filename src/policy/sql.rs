//! What a SQL string would do. The database is not known, so every dialect's reading counts.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator, Expr, ObjectName, Query, SetExpr, Statement, Visit, Visitor};
use sqlparser::dialect::{Dialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::catalog::words::among;

const MAX_SQL_BYTES: usize = 64 << 10;
/// A chain of operators becomes a tree as deep as it is long, and walking that takes stack.
const MAX_OPERATORS: usize = 1_000;

const KINDS: [&str; 10] =
    ["read", "insert", "update", "delete", "merge", "create", "alter", "drop", "truncate", "grant"];

/// Built-in functions with which a `SELECT` changes something, runs other SQL or reads the server's files.
const ACTING_FUNCTIONS: &str =
    "setval nextval set_config pg_terminate_backend pg_cancel_backend pg_reload_conf pg_promote
    pg_read_file pg_read_binary_file pg_ls_dir pg_file_write pg_notify pg_drop_replication_slot pg_switch_wal
    lo_import lo_export lo_unlink lo_put lo_create lo_from_bytea dblink dblink_exec query_to_xml table_to_xml ts_stat
    query_to_xmlschema query_to_xml_and_xmlschema table_to_xml_and_xmlschema schema_to_xml database_to_xml crosstab
    dblink_connect dblink_open dblink_send_query pg_stat_reset pg_create_logical_replication_slot
    pg_create_physical_replication_slot pg_logical_emit_message pg_file_unlink pg_file_rename lowrite lo_truncate
    load_file load_extension readfile writefile sys_exec sys_eval openrowset openquery";

#[derive(Debug, Default)]
pub(super) struct Sql {
    /// From [`KINDS`], or `other`.
    pub kinds: BTreeSet<&'static str>,
    /// In lower case, without their schema. The names of CTEs are among them, since one can mask a table.
    pub tables: BTreeSet<String>,
    pub statements: usize,
    /// Whether it changes or removes rows with no `WHERE` that picks among them.
    pub unbounded: bool,
}

impl Sql {
    pub fn read(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SQL_BYTES {
            return Err(format!("the SQL is longer than {} KiB", MAX_SQL_BYTES >> 10));
        }
        if text.contains("/*!") || text.contains("/*M!") {
            return Err("the SQL has a comment that MySQL would run".into());
        }
        let dialects: [&dyn Dialect; 4] =
            [&PostgreSqlDialect {}, &MySqlDialect {}, &SQLiteDialect {}, &MsSqlDialect {}];
        let mut sql = Self::default();
        let (mut unparsed, mut names_a_statement) = (0, false);
        for dialect in dialects {
            let Ok(tokens) = Tokenizer::new(dialect, text).tokenize() else { continue };
            if tokens.iter().filter(|token| may_chain(token)).count() > MAX_OPERATORS {
                return Err(format!("the SQL has more than {MAX_OPERATORS} operators"));
            }
            names_a_statement |= tokens.iter().any(may_start_a_statement);
            let is_blank = |part: &[Token]| part.iter().all(|token| matches!(token, Token::Whitespace(_)));
            let parts = tokens.split(|token| *token == Token::SemiColon).filter(|part| !is_blank(part)).count();
            match Parser::new(dialect).with_tokens(tokens).parse_statements() {
                Ok(statements) => {
                    sql.statements = sql.statements.max(statements.len());
                    let _ = statements.visit(&mut sql);
                }
                Err(_) => unparsed = unparsed.max(parts),
            }
        }
        // What is a string in one dialect may end the statement in another, which the parser may not know in full.
        if sql.statements == 0 || unparsed > sql.statements {
            return Err("the SQL could not be parsed; write plain, standard statements".into());
        }
        if names_a_statement && sql.kinds.iter().all(|kind| *kind == "read") {
            sql.kinds.insert("other");
        }
        Ok(sql)
    }

    /// `read` if that is all it does, else its one other kind.
    pub fn kind(&self) -> Result<&'static str, String> {
        let mut changes = self.kinds.iter().filter(|kind| **kind != "read");
        match (changes.next(), changes.next()) {
            (Some(first), Some(second)) => Err(format!("the SQL mixes {first} and {second}; send one kind at a time")),
            (only, _) => Ok(only.unwrap_or(&"read")),
        }
    }

    fn note_function(&mut self, name: &ObjectName) {
        // PostgreSQL reads escapes in a name written as `U&"..."`.
        let name = last_name(name);
        if among(&name, ACTING_FUNCTIONS) || name.contains('\\') {
            self.kinds.insert("other");
        }
    }

    fn note_body(&mut self, body: &SetExpr) {
        match body {
            SetExpr::Select(select) if select.into.is_some() => _ = self.kinds.insert("create"),
            SetExpr::Table(table) => {
                self.tables.extend(table.table_name.iter().map(|name| name.to_string().to_lowercase()))
            }
            SetExpr::SetOperation { left, right, .. } => {
                [left, right].into_iter().for_each(|side| self.note_body(side))
            }
            _ => {}
        }
    }
}

/// SQL Server needs no `;`, so it runs the last part of `SELECT 1 DELETE FROM t`, which the parser takes for an alias.
fn may_start_a_statement(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none()
        && ["delete", "shutdown", "reconfigure"].iter().any(|verb| word.value.eq_ignore_ascii_case(verb)))
}

fn may_chain(token: &Token) -> bool {
    use Token::*;
    match token {
        Word(word) => {
            word.keyword != sqlparser::keywords::Keyword::NoKeyword && !word.value.eq_ignore_ascii_case("null")
        }
        Whitespace(_) | Number(..) | SingleQuotedString(_) | Comma | LParen | RParen | SemiColon => false,
        _ => true,
    }
}

fn last_name(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(|ident| ident.value.to_lowercase()).unwrap_or_default()
}

impl Visitor for Sql {
    type Break = ();

    /// Also called for a statement inside a CTE or an `EXPLAIN`.
    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        let text = if matches!(statement, Statement::Query(_)) { "show".into() } else { statement.to_string() };
        let kind = match text.split(' ').next().unwrap_or_default().to_lowercase().as_str() {
            "show" | "explain" | "describe" | "desc" => "read",
            "revoke" => "grant",
            "replace" => "merge",
            word => KINDS.into_iter().find(|kind| *kind == word).unwrap_or("other"),
        };
        let overwrites = |insert: &ast::Insert| {
            let upserts = insert.on.as_ref().is_some_and(|on| !on.to_string().ends_with("DO NOTHING"));
            upserts || insert.overwrite || matches!(insert.or, Some(ast::SqliteOnConflict::Replace))
        };
        self.kinds.insert(match statement {
            Statement::Insert(insert) if overwrites(insert) => "merge",
            _ if text.starts_with("CREATE OR ") => "alter",
            _ => kind,
        });
        match statement {
            Statement::Update(update) => self.unbounded |= !update.selection.as_ref().is_some_and(picks_rows),
            Statement::Delete(delete) => self.unbounded |= !delete.selection.as_ref().is_some_and(picks_rows),
            Statement::Merge(merge) => self.unbounded |= !picks_rows(&merge.on),
            Statement::Drop { names, .. } => self.tables.extend(names.iter().map(last_name)),
            _ => self.unbounded |= kind == "truncate",
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.note_body(&query.body);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, relation: &ObjectName) -> ControlFlow<()> {
        self.note_function(relation);
        self.tables.insert(last_name(relation));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        if let ast::TableFactor::Function { name, .. } = factor {
            self.note_function(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = expr {
            self.note_function(&function.name);
        }
        ControlFlow::Continue(())
    }
}

/// False for the usual ways of saying "every row": `true`, `1 = 1`, `id = id`, `... OR 1 = 1`.
fn picks_rows(filter: &Expr) -> bool {
    match filter {
        Expr::Nested(inner) => picks_rows(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => picks_rows(left) || picks_rows(right),
        Expr::BinaryOp { left, op: BinaryOperator::Or, right } => picks_rows(left) && picks_rows(right),
        Expr::BinaryOp { left, right, .. } if left == right => false,
        _ => ast::visit_expressions(filter, |expr| match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        })
        .is_break(),
    }
}
