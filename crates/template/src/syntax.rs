//! Reads the language of Go's `text/template`.

use std::collections::HashMap;

use crate::{
    budget,
    functions::{self, Dialect, Function},
    literal,
    value::{Outcome, Value},
};

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

pub(crate) struct Template<'a> {
    pub body: Vec<Node<'a>>,
    pub definitions: HashMap<String, Vec<Node<'a>>>,
    /// Whether it calls a function that Go does not have built in.
    pub calls_sprig: bool,
    pub dialect: Dialect,
}

pub(crate) enum Node<'a> {
    Text(&'a str),
    Action(Pipeline<'a>),
    /// An `if`, `with` or `range`, its `else if`s or `else with`s, and its `else`.
    Block(Vec<Branch<'a>>, Vec<Node<'a>>),
    Include(String, Pipeline<'a>),
    Break,
    Continue,
}

pub(crate) struct Branch<'a> {
    pub keyword: &'a str,
    pub subject: Pipeline<'a>,
    pub body: Vec<Node<'a>>,
}

pub(crate) struct Pipeline<'a> {
    /// Its position, as the number of bytes from its start to the template's end.
    pub place: usize,
    pub variables: Vec<&'a str>,
    /// Whether `variables` are declared (`:=`) rather than assigned (`=`).
    pub declares: bool,
    pub commands: Vec<Vec<Term<'a>>>,
}

/// An operand, and the fields or methods that follow it.
pub(crate) struct Term<'a>(pub Operand<'a>, pub Vec<&'a str>);

pub(crate) enum Operand<'a> {
    Dot,
    Variable(&'a str),
    Function(&'a str, Function),
    Literal(Value),
    Parenthesised(Pipeline<'a>),
}

/// What a list of nodes ends with. After an `else`, the rest of its action is still to be read.
#[derive(PartialEq)]
enum Ending {
    Input,
    End,
    Else,
}

struct Parser<'a> {
    rest: &'a str,
    dialect: Dialect,
    depth: usize,
    is_in_range: bool,
    variables: Vec<&'a str>,
    template: Template<'a>,
}

/// An error comes with its [`Pipeline::place`].
pub(crate) fn parse(text: &str, dialect: Dialect) -> Result<Template<'_>, (usize, String)> {
    let template =
        Template { body: Vec::new(), definitions: HashMap::new(), calls_sprig: false, dialect };
    let mut parser = Parser {
        rest: text,
        dialect,
        depth: 0,
        is_in_range: false,
        variables: vec!["$"],
        template,
    };
    match parser.nodes() {
        Ok((body, Ending::Input)) => Ok(Template { body, ..parser.template }),
        Ok(_) => Err((parser.rest.len(), "this end or else closes nothing".to_owned())),
        Err(why) => Err((parser.rest.len(), why)),
    }
}

impl<'a> Parser<'a> {
    fn nodes(&mut self) -> Outcome<(Vec<Node<'a>>, Ending)> {
        let mut nodes = Vec::new();
        while let Some((text, action)) = self.rest.split_once(self.dialect.delimiters().0) {
            let trimmed = action.strip_prefix('-').filter(|it| it.starts_with(SPACE));
            nodes.push(Node::Text(trimmed.map_or(text, |_| text.trim_end_matches(SPACE))));
            self.rest = trimmed.unwrap_or(action);
            if let Some(comment) = self.rest.trim_start_matches(SPACE).strip_prefix("/*") {
                self.rest = comment.split_once("*/").ok_or("the comment is not closed")?.1;
                self.close()?;
                continue;
            }
            let start = self.rest;
            self.skip_space();
            match self.word() {
                "end" => return self.close().map(|()| (nodes, Ending::End)),
                "else" => return Ok((nodes, Ending::Else)),
                keyword @ ("if" | "with" | "range") => nodes.push(self.block(keyword)?),
                keyword @ ("define" | "block" | "template") => nodes.extend(self.named(keyword)?),
                keyword @ ("break" | "continue") if self.is_in_range => {
                    nodes.push(if keyword == "break" { Node::Break } else { Node::Continue });
                    self.close()?;
                }
                _ => {
                    self.rest = start;
                    nodes.push(Node::Action(self.pipeline(1)?));
                    self.close()?;
                }
            }
        }
        nodes.push(Node::Text(std::mem::take(&mut self.rest)));
        Ok((nodes, Ending::Input))
    }

    fn inner_nodes(&mut self) -> Outcome<(Vec<Node<'a>>, Ending)> {
        self.depth = budget::deeper(self.depth)?;
        let (nodes, ending) = self.nodes()?;
        self.depth -= 1;
        if ending == Ending::Input {
            return Err("a block has no end".to_owned());
        }
        Ok((nodes, ending))
    }

    fn nodes_to_end(&mut self) -> Outcome<Vec<Node<'a>>> {
        match self.inner_nodes()? {
            (nodes, Ending::End) => Ok(nodes),
            _ => Err("expected end, but found else".to_owned()),
        }
    }

    fn block(&mut self, mut keyword: &'a str) -> Outcome<Node<'a>> {
        let (mut branches, outer) = (Vec::new(), (self.variables.len(), self.is_in_range));
        let otherwise = loop {
            let subject = self.pipeline(if keyword == "range" { 2 } else { 1 })?;
            self.close()?;
            self.is_in_range |= keyword == "range";
            let (body, ending) = self.inner_nodes()?;
            self.is_in_range = outer.1;
            branches.push(Branch { keyword, subject, body });
            if ending == Ending::End {
                break Vec::new();
            }
            if self.is_at_close() {
                self.close()?;
                break self.nodes_to_end()?;
            }
            self.skip_space();
            keyword = self.word();
            if !["if", "with"].contains(&keyword) {
                return Err("expected if or with after else".to_owned());
            }
        };
        self.variables.truncate(outer.0);
        Ok(Node::Block(branches, otherwise))
    }

    /// Parses the rest of a `define`, a `template`, or a `block`, which combines the two.
    fn named(&mut self, keyword: &str) -> Outcome<Option<Node<'a>>> {
        self.skip_space();
        let Some(Value::Text(name)) = literal::read(&mut self.rest)? else {
            return Err(format!("expected a quoted name after {keyword}"));
        };
        let data = if keyword == "define" || self.is_at_close() {
            Pipeline {
                place: self.rest.len(),
                variables: vec![],
                declares: false,
                commands: vec![],
            }
        } else {
            self.pipeline(1)?
        };
        self.close()?;
        if keyword != "template" {
            let variables = std::mem::replace(&mut self.variables, vec!["$"]);
            let is_in_range = std::mem::take(&mut self.is_in_range);
            let body = self.nodes_to_end()?;
            (self.variables, self.is_in_range) = (variables, is_in_range);
            let is_blank = |nodes: &[Node]| {
                nodes.iter().all(|it| matches!(it, Node::Text(text) if text.trim().is_empty()))
            };
            let known = self.template.definitions.entry(name.to_string()).or_default();
            if is_blank(known) {
                *known = body;
            } else if !is_blank(&body) {
                return Err(format!("the template {name:?} is defined twice"));
            }
        }
        Ok((keyword != "define").then(|| Node::Include(name.to_string(), data)))
    }

    fn pipeline(&mut self, most_variables: usize) -> Outcome<Pipeline<'a>> {
        let (start, mut variables) = (self.rest, Vec::new());
        while variables.len() < most_variables && (variables.is_empty() || self.eat(",")) {
            self.skip_space();
            let Some(name) = self.variable() else { break };
            variables.push(name);
        }
        let declares = !variables.is_empty() && self.eat(":=");
        if !declares && (variables.is_empty() || !self.eat("=")) {
            (self.rest, variables) = (start, Vec::new());
        }
        let mut commands = vec![self.command()?];
        while self.eat("|") {
            commands.push(self.command()?);
        }
        if declares {
            self.variables.extend(&variables);
        }
        variables.iter().try_for_each(|name| self.require_declared(name))?;
        Ok(Pipeline { place: start.len(), variables, declares, commands })
    }

    fn command(&mut self) -> Outcome<Vec<Term<'a>>> {
        let mut terms = Vec::new();
        while !self.is_at_close() && !self.rest.trim_start_matches(SPACE).starts_with(['|', ')']) {
            if !terms.is_empty() && !self.rest.starts_with(SPACE) {
                return Err(self.unexpected());
            }
            self.skip_space();
            terms.push(self.term()?);
        }
        if terms.is_empty() {
            return Err("a value is missing".to_owned());
        }
        Ok(terms)
    }

    fn term(&mut self) -> Outcome<Term<'a>> {
        let is_at_field =
            |rest: &str| rest.strip_prefix('.').is_some_and(|it| it.starts_with(is_letter));
        let operand = if let Some(value) = literal::read(&mut self.rest)? {
            Operand::Literal(value)
        } else if let Some(name) = self.variable() {
            self.require_declared(name)?;
            Operand::Variable(name)
        } else if is_at_field(self.rest) || self.eat(".") {
            Operand::Dot
        } else if self.eat("(") {
            self.depth = budget::deeper(self.depth)?;
            let inner = self.pipeline(1)?;
            self.depth -= 1;
            if !self.eat(")") {
                return Err("a parenthesis is not closed".to_owned());
            }
            Operand::Parenthesised(inner)
        } else {
            match self.word() {
                "" => return Err(self.unexpected()),
                "nil" => Operand::Literal(Value::Nil),
                word @ ("true" | "false") => Operand::Literal((word == "true").into()),
                name => {
                    let found = functions::named(name, self.dialect);
                    let found = found.ok_or_else(|| format!("there is no function {name}"))?;
                    self.template.calls_sprig |= functions::named(name, Dialect::Inline).is_none();
                    Operand::Function(name, found)
                }
            }
        };
        let mut fields = Vec::new();
        while is_at_field(self.rest) && self.eat(".") {
            fields.push(self.word());
        }
        Ok(Term(operand, fields))
    }

    fn variable(&mut self) -> Option<&'a str> {
        let start = self.rest;
        self.rest = start.strip_prefix('$')?;
        Some(&start[..=self.word().len()])
    }

    fn require_declared(&self, name: &str) -> Outcome<()> {
        budget::check()?;
        let is_declared = self.variables.contains(&name);
        is_declared.then_some(()).ok_or_else(|| format!("the variable {name} is not declared"))
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start_matches(|it: char| is_letter(it) || it.is_numeric());
        let word = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        word
    }

    /// Consumes `token` and any space before it. Returns whether it was there.
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start_matches(SPACE).strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches(SPACE);
    }

    /// What follows the action, if it ends here.
    fn after_close(&self) -> Option<&'a str> {
        let (rest, close) = (self.rest.trim_start_matches(SPACE), self.dialect.delimiters().1);
        match rest.strip_prefix('-').filter(|_| self.rest.starts_with(SPACE)) {
            Some(rest) => Some(rest.strip_prefix(close)?.trim_start_matches(SPACE)),
            None => rest.strip_prefix(close),
        }
    }

    fn is_at_close(&self) -> bool {
        self.after_close().is_some()
    }

    fn close(&mut self) -> Outcome<()> {
        self.rest = self.after_close().ok_or_else(|| self.unexpected())?;
        Ok(())
    }

    fn unexpected(&self) -> String {
        match self.rest.trim_start_matches(SPACE).chars().next() {
            Some(letter) => format!("{letter:?} is out of place"),
            None => format!("an action is not closed with {}", self.dialect.delimiters().1),
        }
    }
}

fn is_letter(letter: char) -> bool {
    letter == '_' || letter.is_alphabetic()
}
