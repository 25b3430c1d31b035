//! The one pipeline. A request goes in and a report comes out: select, gather, judge, waive, fold.
//!
//! Gathering and judging are about one image. Waiving and folding see only a list of findings,
//! which may therefore come from several images, or from another run.

mod boot;
mod containers;
mod fold;
pub mod gather;
mod judge;
pub mod open;
mod overrule;
mod prefetch;
mod request;
pub mod select;
mod summary;
pub mod table;
pub mod target;
mod terms;
pub mod waive;

pub use self::request::{Plan, Request, Subject};
use self::select::Selection;
pub use self::terms::Terms;
use crate::base::console::timed;
use crate::policy::Policy;
use crate::report::{Report, Run};
use crate::topics::Context;
use crate::topics::facts::Facts;

pub fn run(request: Request) -> miette::Result<Report> {
    Ok(examine(request)?.report())
}

/// Selects and gathers. This is the half that does I/O.
pub fn examine(mut request: Request) -> miette::Result<Examined> {
    request.recognise_container()?;
    let selection = Selection::new(&request)?;
    request.validate(&selection)?;
    let (name, facts) = timed("gathering", || gather::facts(&mut request, &selection))?;
    let Request {
        subject,
        policy,
        run,
        ..
    } = request;
    Ok(Examined {
        subject,
        name,
        selection,
        policy,
        run,
        facts,
    })
}

/// A subject whose facts are in. It can be judged again under another policy.
pub struct Examined {
    pub subject: Subject,
    /// What reports call the target.
    pub name: String,
    pub selection: Selection,
    pub policy: Policy,
    pub run: Run,
    pub facts: Facts,
}

impl Examined {
    /// Judges, waives and folds.
    pub fn report(&self) -> Report {
        let context = Context::new(&self.policy, &self.facts);
        let (mut findings, stages) = timed("judging", || judge::all(&context, &self.selection));
        overrule::predictions(&mut findings);
        waive::apply(&self.policy, &mut findings);
        fold::consequences(&mut findings);
        findings.extend(waive::unused(&self.policy, &self.selection, &findings));
        summary::add(
            Report::new(self.run.clone(), stages, findings),
            &self.subject,
            &self.name,
            &context,
        )
    }
}
