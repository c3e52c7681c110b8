//! The CEL condition that tells a yes from a no in a call's reply.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use cel::IdedExpr;
use cel::common::ast::Expr;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cost::{self, Meter};
use crate::k8s::address::{Address, PLACEHOLDERS};

/// A CEL expression over `status` (the HTTP status or the exit code), `text` (the body or the standard output), `body`
/// (that, read as JSON) and `member` (`name`, `ordinal`, `host` and `ip`).
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Condition {
    source: String,
    /// Compiled at its first use, once for all its clones.
    #[serde(skip)]
    program: Arc<OnceLock<Result<IdedExpr, String>>>,
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

const LONGEST: usize = 2000;
const DEEPEST: u16 = 32;
/// Each level takes the parser over 100 KiB of stack when it is not optimized.
const STACK: usize = 32 << 20;

const VARIABLES: [&str; 4] = ["status", "text", "body", "member"];
const MEMBER_FIELDS: [&str; 4] = PLACEHOLDERS;
/// Names that CEL itself defines.
const TYPES: [&str; 12] =
    ["bool", "bytes", "double", "google", "int", "list", "map", "null_type", "optional", "string", "type", "uint"];

impl Condition {
    /// It is checked when its policy is added to the manifests.
    pub fn new(expression: impl Into<String>) -> Self {
        Self { source: expression.into(), program: Arc::default() }
    }

    /// Whether it holds for a reply. The error says why that can't be told, and may quote the reply.
    pub fn holds(&self, status: i64, text: &str, member: &Address) -> Result<bool, String> {
        let program = self.program()?;
        match on_a_large_stack(|| evaluate(program, status, text, member))? {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err(format!("`{}` is neither true nor false", self.source)),
            Err(Failure::TooCostly) => Err(format!("{TOO_COSTLY} for this reply: `{}`", self.source)),
            Err(Failure::Other(error)) => Err(format!("`{}`: {error}", self.source)),
        }
    }

    /// Whether it looks at the status.
    pub fn reads_status(&self) -> bool {
        self.program().is_ok_and(|program| program.references().has_variable("status"))
    }

    /// All that can be told without a reply.
    pub(super) fn check(&self) -> Result<(), String> {
        let program = self.program()?;
        match on_a_large_stack(|| evaluate(program, 0, "", &Address::default()))? {
            Err(Failure::TooCostly) => Err(TOO_COSTLY.into()),
            _ => Ok(()),
        }
    }

    fn program(&self) -> Result<&IdedExpr, String> {
        self.program.get_or_init(|| on_a_large_stack(|| compile(&self.source))?).as_ref().map_err(String::clone)
    }
}

const TOO_COSTLY: &str = "the condition is over the cost limit";

enum Failure {
    TooCostly,
    Other(cel::ExecutionError),
}

fn compile(source: &str) -> Result<IdedExpr, String> {
    if source.len() > LONGEST {
        return Err(format!("longer than {LONGEST} bytes"));
    }
    let parsed = cel::parser::Parser::new().max_recursion_depth(DEEPEST).parse(source);
    let mut program =
        parsed.map_err(|errors| format!("not CEL: {}", errors.errors.first().map_or("", |error| &error.msg)))?;
    check_names(&mut program, &[])?;
    cost::instrument(&mut program);
    Ok(program)
}

/// `bound` are the variables of the macros around the expression.
fn check_names(expression: &mut IdedExpr, bound: &[String]) -> Result<(), String> {
    let is_free = |name: &String| !bound.contains(name);
    match &mut expression.expr {
        Expr::Ident(name) if is_free(name) && !VARIABLES.contains(&&**name) && !TYPES.contains(&&**name) => {
            Err(format!("unknown variable {name}; expected one of {}", VARIABLES.join(", ")))
        }
        Expr::Select(select)
            if matches!(&select.operand.expr, Expr::Ident(name) if name == "member" && is_free(name))
                && !MEMBER_FIELDS.contains(&&*select.field) =>
        {
            Err(format!("member has no field {}; expected one of {}", select.field, MEMBER_FIELDS.join(", ")))
        }
        Expr::Comprehension(fold) => {
            check_names(&mut fold.iter_range, bound)?;
            let own = [&fold.iter_var, &fold.accu_var].into_iter().chain(&fold.iter_var2);
            let bound: Vec<_> = bound.iter().chain(own).cloned().collect();
            check_names(&mut fold.loop_step, &bound)
        }
        other => cost::children(other).into_iter().try_for_each(|child| check_names(child, bound)),
    }
}

fn evaluate(program: &IdedExpr, status: i64, text: &str, member: &Address) -> Result<cel::Value, Failure> {
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    let member = json!({"name": member.name, "ordinal": member.ordinal, "host": member.host, "ip": member.ip});
    let mut context = cel::Context::default();
    for (name, value) in VARIABLES.into_iter().zip([status.into(), text.into(), body, member]) {
        context.add_variable_from_value(name, to_cel(value));
    }
    let meter = Meter::install(&mut context);
    let result = context.resolve(program);
    // CEL's logical operators absorb errors, so the meter's may not be the result.
    if meter.is_spent() { Err(Failure::TooCostly) } else { result.map_err(Failure::Other) }
}

fn on_a_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work);
        thread.map_err(|error| error.to_string())?.join().map_err(|_| "not CEL".into())
    })
}

/// cel's own conversion makes a positive number unsigned, and then `body.count - 1` is an error.
fn to_cel(value: Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => (number.as_i64().map(cel::Value::Int))
            .or(number.as_u64().map(cel::Value::UInt))
            .unwrap_or(cel::Value::Float(number.as_f64().unwrap_or_default())),
        Value::String(text) => text.into(),
        Value::Array(items) => items.into_iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(map) => {
            map.into_iter().map(|(key, value)| (key, to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}
