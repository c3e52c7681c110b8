//! No object is deleted if the garbage collector would delete data along with it.

use crate::k8s::object::Object;
use crate::plan::refusals::Refuse;
use crate::planted::Bug;
use crate::policy::waiver::Waiver;
use crate::rules::context::Context;
use crate::state::cascade::{Cascades, Loss};

pub(crate) fn loss(owner: &Object, cx: &mut Context<'_>) -> Option<Loss> {
    let namespace = &owner.id().namespace;
    if !cx.cascades.contains_key(namespace) {
        let cascades = Cascades::find(namespace, cx.observed);
        cascades.queries.iter().for_each(|query| cx.want(query.clone()));
        cx.cascades.insert(namespace.clone(), cascades);
    }
    let cascades = cx.cascades.get(namespace)?;
    let possible = cascades.unreadable.clone().filter(|_| !cx.desired.policy.waives(Waiver::OwnersKnown));
    let certain = cascades.lost_with(owner).filter(|_| !Bug::IgnoresCascade.is_planted());
    certain.cloned().map(Loss::Certain).or(possible.map(Loss::Possible))
}

/// For an object that has to be deleted if the change is to go on.
pub(crate) fn refuse_any_loss(owner: &Object, cx: &mut Context<'_>) {
    if let Some(loss) = loss(owner, cx) {
        cx.refuse(Refuse::Cascade(loss).at(owner.id(), ""));
    }
}
