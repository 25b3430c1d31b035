//! The variables of the containers in Kubernetes' manifests.

use miette::{bail, miette};
use regex::regex;
use serde_json::Value;

use super::{Workload, require_nccls_spelling};

/// From a Pod, a list of them, or anything with a Pod's template in it.
pub fn containers<'a>(file: &str, json: &'a Value) -> miette::Result<Vec<&'a Value>> {
    let mut found = Vec::new();
    let mut pending = vec![json];
    while let Some(value) = pending.pop() {
        match (value, member(value, "containers")) {
            (_, Value::Array(containers)) => found.extend(containers),
            (Value::Object(members), _) => pending.extend(members.values().rev()),
            (Value::Array(items), _) => pending.extend(items.iter().rev()),
            _ => {}
        }
    }
    if found.is_empty() {
        bail!("{file} has no \"containers\": give the output of `kubectl get pod NAME -o json`");
    }
    Ok(found)
}

pub fn workload(file: &str, container: &Value) -> miette::Result<Workload> {
    let mut workload = Workload::new(file);
    workload.name = name(container);
    workload.has_env_from = !items(container, "envFrom").is_empty();
    for variable in items(container, "env") {
        require_nccls_spelling(&name(variable)).map_err(|cause| miette!("{file}: {cause}"))?;
        let value = match member(variable, "value") {
            Value::String(text) => workload.expand(text, regex!(r"\$\((\w+)\)")),
            Value::Null if member(variable, "valueFrom").is_null() => Ok(String::new()),
            Value::Null => Err("comes from valueFrom, whose contents are not in the file".into()),
            _ => Err("is not a string, so Kubernetes would refuse the Pod".into()),
        };
        workload.variables.insert(name(variable), value);
    }
    Ok(workload)
}

/// Whatever the key's letter case. Null if there is none.
fn member<'a>(object: &'a Value, key: &str) -> &'a Value {
    let mut members = object.as_object().into_iter().flatten();
    let found = members.find(|(name, _)| name.trim().eq_ignore_ascii_case(key));
    found.map_or(&Value::Null, |(_, value)| value)
}

fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    member(object, key).as_array().map_or(&[], Vec::as_slice)
}

fn name(object: &Value) -> String {
    member(object, "name").as_str().unwrap_or_default().into()
}
