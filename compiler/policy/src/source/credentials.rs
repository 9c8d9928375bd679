//! `[[credentials]]`, the one setting in porta.toml that is a table of its own.

use porta_plan::Manner;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::file::Walk;
use super::{CredentialSpelling, Entry, Setting, hosts, values};
use crate::Problem;

type Value<'a> = Spanned<DeValue<'a>>;

impl Walk<'_> {
    pub(super) fn credential(&mut self, value: &Value<'_>) -> Option<()> {
        let table = self.table_of(value, &["name", "from", "hosts", "optional", "prefix", "stable"])?;
        let source = table.get("from").map(|from| self.source(from));
        let (Some(name), Some(hosts)) = (table.get("name"), table.get("hosts")) else {
            self.fault(value.span(), Problem::new("a credential needs `name` and `hosts`"));
            return None;
        };
        let bindings = self.each(hosts, hosts::binding);
        let prefix = table.get("prefix").map_or(Some(String::new()), |prefix| self.parsed(prefix, values::prefix));
        let [is_optional, is_stable] = ["optional", "stable"].map(|key| self.switch(table.get(key)));
        let setting = Setting::Credential {
            name: self.parsed(name, values::variable)?,
            source: if let Some(source) = source { Some(source?) } else { None },
            bindings: bindings?,
            manner: Manner { is_optional: is_optional?, is_stable: is_stable?, prefix: prefix? },
        };
        self.entries.push(Entry { setting, origin: self.file.narrow(name.span()) });
        Some(())
    }

    fn source(&mut self, value: &Value<'_>) -> Option<CredentialSpelling> {
        let table = self.table_of(value, &["env", "file", "command", "keychain", "account"])?;
        let mut kinds = table.iter().filter(|(key, _)| key.get_ref() != "account" || !table.contains_key("keychain"));
        match (kinds.next().map(|(key, value)| (&**key.get_ref(), value)), kinds.next()) {
            (Some(("env", name)), None) => self.parsed(name, values::variable).map(CredentialSpelling::Env),
            (Some(("file", path)), None) => self.parsed(path, values::path).map(CredentialSpelling::File),
            (Some(("command", words)), None) if words.get_ref().is_array() => {
                self.each(words, values::argument).map(CredentialSpelling::Command)
            }
            (Some(("command", line)), None) => {
                let split = |line: &str| {
                    shlex::split(line).filter(|words| !words.is_empty() && !line.contains(['|', '$', ';', '>', '\0']))
                };
                let unsplit = || Problem::new("this command needs a shell").help("write `[\"sh\", \"-c\", \"...\"]`");
                self.parsed(line, |line| split(line).ok_or_else(unsplit)).map(CredentialSpelling::Command)
            }
            (Some(("keychain", service)), None) => {
                let account = table.get("account").and_then(|account| self.parsed(account, values::program));
                Some(CredentialSpelling::Keychain { service: self.parsed(service, values::program)?, account })
            }
            _ => {
                let help = "write one of `env`, `file`, `command` or `keychain`; `account` goes with `keychain`";
                self.fault(value.span(), Problem::new("a credential has one source").help(help));
                None
            }
        }
    }

    fn switch(&mut self, value: Option<&Value<'_>>) -> Option<bool> {
        let Some(value) = value else { return Some(false) };
        value.get_ref().as_bool().or_else(|| {
            self.wrong_type(value, "true or false");
            None
        })
    }

    fn table_of<'v, 'i>(&mut self, value: &'v Value<'i>, known: &[&str]) -> Option<&'v DeTable<'i>> {
        let Some(table) = value.get_ref().as_table() else {
            self.wrong_type(value, &format!("a table with the keys {}", known.join(", ")));
            return None;
        };
        let unknown: Vec<_> = table.keys().filter(|key| !known.contains(&&**key.get_ref())).collect();
        for key in &unknown {
            let problem = Problem::new(format!("unknown key `{}`", key.get_ref()));
            self.fault(key.span(), problem.suggest(key.get_ref(), known.iter().copied()));
        }
        unknown.is_empty().then_some(table)
    }

    /// A string, or an array of at least one.
    fn each<T>(&mut self, value: &Value<'_>, parse: fn(&str) -> Result<T, Problem>) -> Option<Vec<T>> {
        let items = value
            .get_ref()
            .as_array()
            .filter(|items| !items.is_empty())
            .map_or(std::slice::from_ref(value), |items| items);
        let parsed: Vec<_> = items.iter().map(|item| self.parsed(item, parse)).collect();
        parsed.into_iter().collect()
    }

    fn parsed<T>(&mut self, value: &Value<'_>, parse: impl FnOnce(&str) -> Result<T, Problem>) -> Option<T> {
        let Some(text) = value.get_ref().as_str() else {
            self.wrong_type(value, "a string, in quotes");
            return None;
        };
        parse(text).map_err(|problem| self.fault(value.span(), problem)).ok()
    }
}
