//! Follows paths through imports, re-exports and globs to where their items are defined.

use std::collections::BTreeSet;

use crate::parse::{Crate, Path};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Module(Path),
    /// A module, and the name of an item that it defines.
    Item(Path, String),
    /// Something of another crate or of the language.
    External(Path),
}

/// The look-ups under way. Globs can lead in a circle.
type Pending = Vec<(Path, String)>;

/// Everything that `module` uses, with the modules through which it names them. Re-exporting what
/// a child defines is no use of it.
pub fn uses(all: &Crate, module: &Path) -> BTreeSet<Target> {
    let own = &all.0[module];
    let mut found = BTreeSet::new();
    let mentions = own.mentions.iter().map(|path| (path, false));
    let imports = (own.imports.iter()).map(|import| (&import.path, import.public));
    for (path, is_re_export) in mentions.chain(imports) {
        for len in 1..=path.len() {
            match resolve(all, module, &path[..len]) {
                Target::Item(home, _) if is_re_export && home.starts_with(module) => {}
                Target::Module(_) if len == path.len() && own.mentions.contains(path) => {}
                Target::Item(..) | Target::External(_) if len < path.len() => {}
                target => drop(found.insert(target)),
            }
        }
    }
    // A macro is in scope in the modules below the one that defines it.
    for name in &own.macro_calls {
        let mut ancestors = (0..=module.len()).rev().map(|len| &module[..len]);
        let home = ancestors.find(|home| all.0[*home].items.contains_key(name));
        found.extend(home.map(|home| Target::Item(home.into(), name.clone())));
    }
    found
}

/// What `path` means in `module`.
pub fn resolve(all: &Crate, module: &Path, path: &[String]) -> Target {
    follow(all, module, path, &mut Pending::new())
}

fn follow(all: &Crate, module: &Path, path: &[String], pending: &mut Pending) -> Target {
    let mut at = Target::Module(module.clone());
    for (index, name) in path.iter().enumerate() {
        at = match (at, name.as_str()) {
            (Target::Module(_), "crate") => Target::Module(Path::new()),
            (Target::Module(inner), "self") => Target::Module(inner),
            (Target::Module(inner), "super") => {
                Target::Module(inner[..inner.len().saturating_sub(1)].into())
            }
            (Target::Module(inner), _) => {
                // A module and a function may have the same name.
                let child = [&inner[..], &path[index..=index]].concat();
                if index + 1 < path.len() && all.0.contains_key(&child) {
                    Target::Module(child)
                } else if let Some(target) = look_up(all, &inner, name, module, pending) {
                    target
                } else if index == 0 {
                    Target::External(vec![name.clone()])
                } else {
                    // A macro has defined it.
                    Target::Item(inner, name.clone())
                }
            }
            (Target::External(outer), _) => {
                Target::External([&outer[..], &path[index..=index]].concat())
            }
            // The rest of the path is a variant or an associated item.
            (item, _) => return item,
        };
    }
    at
}

/// What `name` means in `module`, as far as the module `user` can see it.
fn look_up(
    all: &Crate,
    module: &Path,
    name: &str,
    user: &Path,
    pending: &mut Pending,
) -> Option<Target> {
    let (own, inside) = (&all.0[module], user.starts_with(module));
    if own.items.get(name).is_some_and(|&public| public || inside) {
        return Some(Target::Item(module.clone(), name.into()));
    }
    let child = [&module[..], &[name.into()]].concat();
    let child = all.0.contains_key(&child).then_some(Target::Module(child));
    let key = (module.clone(), name.to_owned());
    if pending.contains(&key) {
        return child;
    }
    pending.push(key);
    let visible = || own.imports.iter().filter(|import| import.public || inside);
    let found = match visible().find(|import| import.name == name) {
        Some(import) => Some(follow(all, module, &import.path, pending)),
        None => child.or_else(|| {
            let mut globs = visible().filter(|import| import.name == "*");
            globs.find_map(|glob| match follow(all, module, &glob.path, pending) {
                Target::Module(from) => look_up(all, &from, name, module, pending),
                _ => None,
            })
        }),
    };
    pending.pop();
    // `pub(crate) use name` gives the macro `name!` a path.
    let own_macro = format!("{name}!");
    match found {
        Some(Target::External(_)) if own.items.contains_key(&own_macro) => {
            Some(Target::Item(module.clone(), own_macro))
        }
        found => found,
    }
}
