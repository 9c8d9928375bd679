//! What a profile allows, for the part of SBPL that porta emits. Anything else in it is a panic.

use pest::Parser;
use pest::iterators::Pair;
use regex_lite::Regex;

#[derive(pest_derive::Parser)]
#[grammar = "grammar/sbpl.pest"]
struct Grammar;

#[derive(Debug)]
pub enum Datum {
    Symbol(String),
    Text(String),
    /// `None` in a dialect that we do not read.
    Pattern(Option<Regex>),
    List(Vec<Datum>),
}

pub struct Profile(pub Vec<Datum>);

#[derive(Clone, Copy, Debug, Default)]
pub struct Action<'a> {
    pub operation: &'a str,
    /// A path, or the name of a service or setting.
    pub name: &'a str,
    /// Such as `remote tcp localhost:80`.
    pub address: Option<(&'a str, &'a str, &'a str, u16)>,
    /// Such as `vnode-type SOCKET`.
    pub fact: &'a str,
}

/// What `(deny default)` is known to leave allowed.
const OPEN_BY_DEFAULT: [&str; 5] =
    ["file-link", "nvram-get", "process-info-listpids", "process-info-pidinfo", "system-fcntl"];

impl Profile {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pairs = Grammar::parse(Rule::profile, text).map_err(|error| error.to_string())?;
        Ok(Self(pairs.filter(|pair| pair.as_rule() != Rule::EOI).map(datum).collect()))
    }

    /// Under two readings of which rule wins. The last that matches; or a named operation before a wildcard, then a
    /// filter before none, and only then the later.
    pub fn allows(&self, action: Action<'_>) -> [bool; 2] {
        let rules = self.0.iter().filter_map(|rule| {
            let (verb, rest) = rule.call();
            let (operations, filters) = rest.split_at(rest.iter().take_while(|word| word.symbol().is_some()).count());
            let closeness = operations.iter().filter_map(|operation| match operation.symbol()? {
                "default" => (!OPEN_BY_DEFAULT.contains(&action.operation)).then_some(0),
                same if same == action.operation => Some(usize::MAX),
                family => family.strip_suffix('*').filter(|start| action.operation.starts_with(start)).map(str::len),
            });
            let closeness = closeness.max()?;
            let filters: Vec<_> = filters.iter().filter(|filter| filter.call().0 != "with").collect();
            assert!(matches!(verb, "allow" | "deny"), "{rule:?}");
            let applies = filters.is_empty() || filters.iter().any(|filter| matches(filter, action));
            applies.then_some(((closeness, !filters.is_empty()), verb == "allow"))
        });
        let rules = Vec::from_iter(rules);
        [rules.last(), rules.iter().max_by_key(|(rank, _)| *rank)].map(|rule| rule.is_none_or(|(_, allows)| *allows))
    }
}

impl Datum {
    pub fn symbol(&self) -> Option<&str> {
        if let Self::Symbol(symbol) = self { Some(symbol) } else { None }
    }

    fn call(&self) -> (&str, &[Self]) {
        let Self::List(items) = self else { panic!("{self:?}") };
        (items[0].symbol().unwrap(), &items[1..])
    }

    /// This, and everything inside it.
    pub fn all(&self) -> Vec<&Self> {
        let inside = if let Self::List(items) = self { &items[..] } else { &[] };
        [self].into_iter().chain(inside.iter().flat_map(Self::all)).collect()
    }
}

fn datum(pair: Pair<'_, Rule>) -> Datum {
    match pair.as_rule() {
        Rule::list | Rule::quoted => Datum::List(pair.into_inner().map(datum).collect()),
        Rule::regex => Datum::Pattern(Regex::new(pair.into_inner().as_str()).ok()),
        Rule::string => {
            let mut characters = pair.into_inner().as_str().chars();
            let next =
                || characters.next().and_then(|first| if first == '\\' { characters.next() } else { Some(first) });
            Datum::Text(std::iter::from_fn(next).collect())
        }
        _ => Datum::Symbol(pair.as_str().into()),
    }
}

fn matches(filter: &Datum, action: Action<'_>) -> bool {
    use Datum::{List, Pattern, Symbol, Text};
    let is_at = |end: &str, protocol: &str| {
        action.address.filter(|address| address.0 == end && (address.1 == protocol || protocol == "ip"))
    };
    match filter.call() {
        ("require-all", all) => all.iter().all(|filter| matches(filter, action)),
        ("require-not", [filter]) => !matches(filter, action),
        ("literal" | "global-name" | "sysctl-name", [Text(name)]) => action.name == name,
        ("subpath", [Text(top)]) => action
            .name
            .strip_prefix(top.trim_end_matches('/'))
            .is_some_and(|rest| rest.starts_with('/') || action.name == top),
        ("sysctl-name-prefix", [Text(start)]) => action.name.starts_with(start),
        ("regex", [Pattern(Some(regex))]) => regex.is_match(action.name),
        ("remote" | "local", [Symbol(kind), path @ List(_)]) if kind == "unix-socket" => matches(path, action),
        (end @ ("remote" | "local"), [Symbol(protocol)]) => is_at(end, protocol).is_some(),
        (end @ ("remote" | "local"), [Symbol(protocol), Text(wanted)]) => is_at(end, protocol)
            .is_some_and(|(.., host, port)| [host, "*"].iter().any(|host| format!("{host}:{port}") == *wanted)),
        (name @ ("extension" | "xpc-service-name-prefix"), [Text(_)]) => action.fact == name,
        (name @ ("fcntl-command" | "ioctl-command" | "target" | "vnode-type"), values) => {
            values.iter().any(|value| action.fact == format!("{name} {}", value.symbol().unwrap()))
        }
        _ => panic!("{filter:?} is not a filter that porta should emit"),
    }
}
