//! What must change in one server's entry, whatever the file's syntax.
//!
//! Most clients fill in `${...}` in `args` themselves, so whatever may hold a secret goes to `env`, and the command
//! line only names the variable.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::change::{Change, Edit, edit, rename, set};
use super::dialect::Dialect;
use super::launch::{self, Launch};
use super::secrets;
use crate::wrap::clients::{Command, Syntax};

const URL_VARIABLE: &str = "TIDEGATE_UPSTREAM_URL";
/// Settings by which a client gets a credential that it would not hand to a program.
const SIGN_IN_KEYS: &[&str] = &["oauth", "auth", "oauth_resource", "scopes"];
/// Codex's settings for headers that it takes from its own environment.
const HEADERS_FROM_ENV: [&str; 2] = ["bearer_token_env_var", "env_http_headers"];

/// What becomes of one server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Changed {
        advice: Vec<String>,
    },
    /// It is already as asked.
    Unchanged,
    /// It only switches or tunes a server that another file defines.
    NoServer,
    LeftAlone(String),
}

/// What an entry leads to.
pub(super) enum Server<'a> {
    /// A program and its arguments.
    Program(&'a str, Vec<&'a str>),
    /// The key that holds its URL, and the transport that this key stands for.
    Remote(&'static str, Option<&'static str>),
}

type Plan = Result<(Verdict, Vec<Edit>), String>;

pub(super) struct Entry<'a> {
    pub settings: &'a Map<String, Value>,
    pub dialect: &'a Dialect,
    launch: &'a Launch,
}

impl<'a> Entry<'a> {
    pub fn new(settings: &'a Value, dialect: &'a Dialect, launch: &'a Launch) -> Result<Self, String> {
        Ok(Self { settings: settings.as_object().ok_or("it is not a set of settings")?, dialect, launch })
    }

    /// The values that a diff should not show.
    pub fn secrets(&self) -> Vec<String> {
        let client = self.dialect.client;
        let tables = [client.env, client.headers].into_iter().filter_map(|key| self.settings.get(key)?.as_object());
        let mut args = self.command_line().ok().flatten().map(|(_, args)| args).unwrap_or_default();
        args.drain(..self.own_args().map_or(0, |own| own.len()));
        let url = self.dialect.urls().find_map(|(key, _)| self.text(key).ok()?);
        secrets::among(&args, url, tables.flat_map(Map::values).filter_map(Value::as_str))
    }

    /// The `--name` that it was wrapped with.
    pub fn wrapped_as(&self) -> Option<&'a str> {
        self.own_args()?.into_iter().skip_while(|word| *word != "--name").nth(1)
    }

    /// `name` is what rules and the log are to call the entry `server`.
    pub fn wrapping(&self, server: &str, name: &str) -> Plan {
        let tidegate = self.launch.program.as_str();
        let sets =
            |variable: &str| self.settings.get(self.dialect.client.env).is_some_and(|env| env.get(variable).is_some());
        let opening = self.launch.opening(Some(name), sets);
        if self.command_line()?.is_none() && self.url_key().is_none() && self.defines_no_server() {
            return Ok((Verdict::NoServer, Vec::new()));
        }
        let (mut advice, edits) = match self.server()? {
            Server::Program(command, _) if self.own_args().is_some() => {
                let moved = Path::new(command).is_absolute() && !Path::new(command).exists();
                if !moved || command == tidegate {
                    return Ok((Verdict::Unchanged, Vec::new()));
                }
                let edits = match self.dialect.client.command {
                    Command::List => vec![edit("command", Change::DropFirst(1)), prepend("command", [tidegate.into()])],
                    _ => vec![set("command", tidegate)],
                };
                return Ok((Verdict::Changed { advice: vec![format!("it named {command}, which is gone")] }, edits));
            }
            Server::Program(command, args) => (Vec::new(), self.wrap_program(opening, command, &args)?),
            Server::Remote(key, transport) => self.wrap_remote(opening, key, transport)?,
        };
        advice.extend((name != server).then(|| format!("rules and the log call it `{name}`")));
        Ok((Verdict::Changed { advice }, edits))
    }

    pub fn unwrapping(&self) -> Plan {
        let (Some(own), Some((_, args))) = (self.own_args(), self.command_line().unwrap_or_default()) else {
            return Ok((Verdict::Unchanged, Vec::new()));
        };
        if own.len() == args.len() {
            return self.unwrap_remote(&args);
        }
        let command = *args.get(own.len() + 1).ok_or("no command follows its `--`")?;
        let ours = own.len() + 2;
        let edits = match self.dialect.client.command {
            Command::List => vec![edit("command", Change::DropFirst(ours))],
            _ if args.len() > ours => vec![set("command", command), edit("args", Change::DropFirst(ours))],
            Command::WithArgs => vec![set("command", command), set("args", json!([]))],
            Command::WithOptionalArgs => vec![set("command", command), edit("args", Change::Remove)],
        };
        Ok((Verdict::Changed { advice: Vec::new() }, edits))
    }

    pub fn server(&self) -> Result<Server<'a>, String> {
        match (self.command_line()?, self.url_key()) {
            (Some((command, args)), None) => Ok(Server::Program(command, args)),
            (None, Some((key, transport))) => Ok(Server::Remote(key, transport)),
            (Some(_), Some((key, _))) => {
                Err(format!("it has both a `command` and a `{key}`; remove the one that is not used"))
            }
            (None, None) => Err("it has neither a `command` nor a `url`".into()),
        }
    }

    fn url_key(&self) -> Option<(&'static str, Option<&'static str>)> {
        self.dialect.urls().find(|(key, _)| self.settings.contains_key(*key))
    }

    /// A remote server's URL, and the transport that the URL's key or else its `type` stands for.
    pub fn address(
        &self,
        url_key: &str,
        of_key: Option<&'static str>,
    ) -> Result<(&'a str, Option<&'static str>), String> {
        let url = self.text(url_key)?.unwrap_or_default();
        let start = url.trim_start().to_ascii_lowercase();
        if !["http://", "https://", "$", "{env:", "{file:"].iter().any(|known| start.starts_with(known)) {
            return Err(format!("its `{url_key}` does not start with http:// or https://"));
        }
        let Some(kind) = self.text("type")? else { return Ok((url, of_key)) };
        let (_, of_type) = (self.dialect.types().find(|(known, _)| *known == kind))
            .ok_or_else(|| format!("Tidegate does not reach a `{url_key}` of type `{kind}`"))?;
        Ok((url, of_key.or(of_type)))
    }

    /// The program and its arguments, if the entry has a command.
    fn command_line(&self) -> Result<Option<(&'a str, Vec<&'a str>)>, String> {
        if self.dialect.client.command == Command::List {
            return Ok(self.list("command")?.split_first().map(|(command, args)| (*command, args.to_vec())));
        }
        self.text("command")?.map(|command| Ok((command, self.list("args")?))).transpose()
    }

    /// Tidegate's own arguments, if the entry is wrapped.
    pub fn own_args(&self) -> Option<Vec<&'a str>> {
        let (command, args) = self.command_line().ok()??;
        let file = command.rsplit(['/', '\\']).next()?;
        let is_tidegate =
            command == self.launch.program || file == "tidegate" || file.eq_ignore_ascii_case("tidegate.exe");
        let own: Vec<_> = args.into_iter().take_while(|word| *word != "--").collect();
        (is_tidegate && own.contains(&"run")).then_some(own)
    }

    pub fn defines_no_server(&self) -> bool {
        let is = |key: &str, value: bool| self.settings.get(key) == Some(&value.into());
        let only_tunes = !self.settings.is_empty() && self.settings.keys().all(|key| self.dialect.is_neutral(key));
        only_tunes || is("enabled", false) || is("disabled", true)
    }

    /// Fails unless Tidegate can start the program as the client does.
    pub fn check_program(&self, command: &str, args: &[&str]) -> Result<(), String> {
        if let Some(kind) = self.text("type")?.filter(|kind| !self.dialect.is_program_type(kind)) {
            return Err(format!("it has a `command`, but its type is `{kind}`"));
        }
        let is_on = |key: &&str| self.settings.get(*key).is_some_and(|value| *value != false && *value != "local");
        if let Some(key) = self.dialect.client.sandbox_keys.split_whitespace().find(is_on) {
            return Err(format!("`{key}` starts it in a sandbox or on another machine, where Tidegate's state is not"));
        }
        if command.trim().is_empty() {
            return Err("its `command` is empty".into());
        }
        let may_be_a_path = Path::new(command).exists() || (!args.is_empty() && command.contains(['/', '\\']));
        if command.contains(char::is_whitespace) && !may_be_a_path {
            return Err("its `command` looks like a whole command line; move the arguments to `args`".into());
        }
        Ok(())
    }

    fn wrap_program(&self, opening: Vec<String>, command: &str, args: &[&str]) -> Result<Vec<Edit>, String> {
        self.check_program(command, args)?;
        let tidegate = self.launch.program.clone();
        if self.dialect.client.command == Command::List {
            return Ok(vec![prepend("command", [vec![tidegate], opening, vec!["--".into()]].concat())]);
        }
        let words = [opening, vec!["--".into(), command.into()]].concat();
        Ok(vec![set("command", tidegate), if args.is_empty() { set("args", words) } else { prepend("args", words) }])
    }

    /// The edits that drop the settings which mean nothing beside a URL. Any setting that is not understood is an error:
    /// on a program the client might ignore it, or refuse the whole file.
    fn check_remote_keys(&self, url_key: &str) -> Result<Vec<Edit>, String> {
        let client = self.dialect.client;
        let mut edits = Vec::new();
        for (key, value) in self.settings.iter().map(|(key, value)| (key.as_str(), value)) {
            let is_for_programs = ["args", client.env, "env_vars", "envFile"].contains(&key);
            let is_sign_in = SIGN_IN_KEYS.contains(&key);
            let is_moved = [url_key, "type", client.headers].contains(&key)
                || (client.syntax == Syntax::Toml && HEADERS_FROM_ENV.contains(&key));
            if (is_for_programs && [json!(null), json!([]), json!({})].contains(value))
                || (is_sign_in && *value == false)
            {
                edits.push(edit(key, Change::Remove));
            } else if is_for_programs {
                return Err(format!("`{key}` beside a `{url_key}` would change its meaning; remove it and wrap again"));
            } else if is_sign_in {
                return Err(format!(
                    "the client signs in to it (`{key}`); remove that setting, wrap again and use `tidegate login`"
                ));
            } else if !is_moved && !self.dialect.is_neutral(key) {
                return Err(format!(
                    "`{key}` might not work once the client starts a program in the server's place; if it is not \
                     needed, remove it and wrap again"
                ));
            }
        }
        Ok(edits)
    }

    /// The edits, after any advice that goes with them.
    fn wrap_remote(
        &self,
        mut args: Vec<String>,
        url_key: &str,
        transport: Option<&'static str>,
    ) -> Result<(Vec<String>, Vec<Edit>), String> {
        let (client, (url, transport)) = (self.dialect.client, self.address(url_key, transport)?);
        let mut edits = vec![rename(url_key, "command"), set("command", self.launch.program.as_str())];
        edits.extend(self.check_remote_keys(url_key)?);
        if self.settings.contains_key("type") {
            edits.push(client.program_type.map_or_else(|| edit("type", Change::Remove), |kind| set("type", kind)));
        }
        args.extend(transport.iter().flat_map(|transport| ["--transport".into(), (*transport).into()]));
        let plain = secrets::is_plain(url);
        args.extend(if plain { ["--upstream", url] } else { ["--upstream-env", URL_VARIABLE] }.map(String::from));

        let headers = self.table(client.headers)?;
        let mut variables = Vec::new();
        for (header, _) in &headers {
            header.parse::<http::HeaderName>().map_err(|_| format!("`{header}` is not a header name"))?;
            let variable = header.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let variable = format!("{}{variable}", secrets::HEADER_VARIABLE);
            if variables.contains(&variable) {
                return Err(format!("it gives the header `{header}` twice"));
            }
            args.extend(["--header-env".into(), format!("{header}={variable}")]);
            edits.push(Edit { within: Some(client.headers), ..rename(header, &variable) });
            variables.push(variable);
        }
        edits.push(rename(client.headers, client.env));

        // Codex takes these from its own environment, and passes a program only the variables in `env_vars`.
        let mut passed = Vec::new();
        if let Some(variable) = self.text("bearer_token_env_var")? {
            args.extend(["--bearer-env".into(), variable.into()]);
            passed.push(variable);
        }
        for (header, variable) in self.table("env_http_headers")? {
            args.extend(["--header-env".into(), format!("{header}={variable}")]);
            passed.push(variable);
        }
        edits.extend(HEADERS_FROM_ENV.map(|key| edit(key, Change::Remove)));
        edits.push(match client.command {
            Command::List => set("command", [vec![self.launch.program.clone()], args].concat()),
            _ => set("args", args),
        });
        if !plain && self.settings.contains_key(client.headers) {
            edits.push(Edit { within: Some(client.env), ..set(URL_VARIABLE, url) });
        } else if !plain {
            edits.push(set(client.env, json!({ URL_VARIABLE: url })));
        }
        let advice = (plain && headers.is_empty() && passed.is_empty())
            .then(|| format!("if the client signed in to it for you, run `tidegate login {url}`"));
        edits.extend((!passed.is_empty()).then(|| set("env_vars", passed)));
        Ok((Vec::from_iter(advice), edits))
    }

    fn unwrap_remote(&self, args: &[&str]) -> Plan {
        let by_hand = |word: &str| format!("a `url` entry has no place for its `{word}`; restore it by hand");
        let client = self.dialect.client;
        let mut env = self.table(client.env)?;
        let mut take = |variable: &str| Some(env.remove(env.iter().position(|(name, _)| *name == variable)?).1);
        let (mut url, mut transport, mut headers, mut from_env) = (None, None, 0, Map::new());
        let mut edits = vec![edit("args", Change::Remove), edit("env_vars", Change::Remove)];
        let mut words = args.iter().copied();
        while let Some(flag) = words.next() {
            if flag == "run" {
                continue;
            }
            let value = words.next().ok_or_else(|| by_hand(flag))?;
            match (flag, value.split_once('=')) {
                _ if launch::FLAGS.contains(&flag) => {}
                ("--transport", _) => transport = Some(value),
                ("--upstream", _) => url = Some(value),
                ("--upstream-env", _) => {
                    url = take(value);
                    edits.push(Edit { within: Some(client.env), ..edit(value, Change::Remove) });
                }
                ("--bearer-env", _) if client.syntax == Syntax::Toml => edits.push(set("bearer_token_env_var", value)),
                ("--header-env", Some((header, variable))) if take(variable).is_some() => {
                    edits.push(Edit { within: Some(client.env), ..rename(variable, header) });
                    headers += 1;
                }
                ("--header-env", Some((header, variable))) if client.syntax == Syntax::Toml => {
                    from_env.insert(header.into(), variable.into());
                }
                _ => return Err(by_hand(flag)),
            }
        }
        if let Some((variable, _)) = env.first() {
            return Err(by_hand(&format!("{}.{variable}", client.env)));
        }
        edits.push(if headers > 0 { rename(client.env, client.headers) } else { edit(client.env, Change::Remove) });
        edits.extend((!from_env.is_empty()).then(|| set("env_http_headers", from_env)));
        // The transport goes back into the address's key if one says it, and otherwise into `type`.
        let key_for =
            |transport: Option<&str>| self.dialect.urls().find(|(_, of_key)| *of_key == transport).map(|(key, _)| key);
        let own_key = key_for(transport).filter(|_| !self.settings.contains_key("type"));
        if own_key.is_none() && (self.settings.contains_key("type") || client.syntax == Syntax::Json) {
            let types = || self.dialect.types();
            let kind = types().find(|(_, of_type)| *of_type == transport).or_else(|| types().next());
            edits.extend(kind.map(|(kind, _)| set("type", kind)));
        }
        let url_key = own_key.or_else(|| key_for(None)).unwrap_or("url");
        edits.extend([set("command", url.ok_or("it names no upstream")?), rename("command", url_key)]);
        Ok((Verdict::Changed { advice: Vec::new() }, edits))
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>, String> {
        self.settings.get(key).map(|value| value.as_str().ok_or_else(|| format!("its `{key}` is not text"))).transpose()
    }

    pub fn list(&self, key: &str) -> Result<Vec<&'a str>, String> {
        let Some(value) = self.settings.get(key).filter(|value| !value.is_null()) else { return Ok(Vec::new()) };
        let items = value.as_array().and_then(|items| items.iter().map(Value::as_str).collect());
        items.ok_or_else(|| format!("its `{key}` is not a list of quoted texts"))
    }

    pub fn table(&self, key: &str) -> Result<Vec<(&'a str, &'a str)>, String> {
        let Some(value) = self.settings.get(key) else { return Ok(Vec::new()) };
        let pair = |(name, value): (&'a String, &'a Value)| Some((name.as_str(), value.as_str()?));
        let pairs = value.as_object().and_then(|table| table.iter().map(pair).collect());
        pairs.ok_or_else(|| format!("its `{key}` is not a table of quoted texts"))
    }
}

fn prepend(key: &str, words: impl Into<Vec<String>>) -> Edit {
    edit(key, Change::Prepend(words.into()))
}
