//! Reads a crate's modules: what each defines and imports, and which paths it mentions.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

pub type Path = Vec<String>;

/// Gives the text of a file, if it exists.
pub type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The modules by their paths, without those under `#[cfg(test)]`. The root has the empty path.
#[derive(Default)]
pub struct Crate(pub BTreeMap<Path, Module>);

#[derive(Default)]
pub struct Module {
    pub file: String,
    /// The names of its own items, and whether each is visible outside.
    pub items: BTreeMap<String, bool>,
    pub imports: Vec<Import>,
    /// Every path in its code.
    pub mentions: BTreeSet<Path>,
    /// The names of the macros that it calls without a path.
    pub macro_calls: BTreeSet<String>,
    /// The types for which it has an inherent `impl`.
    pub impls: Vec<Path>,
    /// The structs that have both public and private fields.
    pub mixed_structs: Vec<String>,
}

pub struct Import {
    /// A glob has the name `*`, and the path of its module.
    pub name: String,
    pub path: Path,
    pub public: bool,
}

impl Crate {
    pub fn parse(root: &str, read: Read) -> Self {
        let mut all = Self::default();
        let directory = root.trim_end_matches(|c| c != '/');
        all.add(Path::new(), root, directory, &items_of(root, read), read);
        all
    }

    /// Adds a module and its children, whose files are in `directory`.
    fn add(&mut self, path: Path, file: &str, directory: &str, items: &[Item], read: Read) {
        let mut module = Module::default();
        file.clone_into(&mut module.file);
        for item in items {
            let (name, public, attributes) = describe(item);
            if attributes.iter().any(is_cfg_test) {
                continue;
            }
            let Item::Mod(child) = item else {
                module.items.extend(name.map(|name| (name, public)));
                Collector::collect(item, &mut module);
                continue;
            };
            let inner = format!("{directory}{}/", child.ident);
            let path = [&path[..], &[child.ident.to_string()]].concat();
            if let Some((_, items)) = &child.content {
                self.add(path, file, &inner, items, read);
            } else {
                let flat = format!("{directory}{}.rs", child.ident);
                let file = read(&flat).map_or(format!("{inner}mod.rs"), |_| flat);
                self.add(path, &file, &inner, &items_of(&file, read), read);
            }
        }
        self.0.insert(path, module);
    }
}

fn items_of(file: &str, read: Read) -> Vec<Item> {
    let text = read(file).unwrap_or_else(|| panic!("cannot read {file}"));
    let parsed = syn::parse_file(&text);
    parsed.unwrap_or_else(|e| panic!("{file}: {e}")).items
}

/// The name that an item defines, whether it is visible outside its module, and its attributes.
fn describe(item: &Item) -> (Option<String>, bool, &[Attribute]) {
    macro_rules! named {
        ($item:ident, $name:expr) => {
            (Some($name.to_string()), is_public(&$item.vis), &$item.attrs)
        };
    }
    match item {
        Item::Const(item) => named!(item, item.ident),
        Item::Enum(item) => named!(item, item.ident),
        Item::Fn(item) => named!(item, item.sig.ident),
        Item::Mod(item) => named!(item, item.ident),
        Item::Static(item) => named!(item, item.ident),
        Item::Struct(item) => named!(item, item.ident),
        Item::Trait(item) => named!(item, item.ident),
        Item::Type(item) => named!(item, item.ident),
        Item::Union(item) => named!(item, item.ident),
        Item::Macro(item) => (
            item.ident.as_ref().map(|name| format!("{name}!")),
            false,
            &item.attrs,
        ),
        Item::Impl(item) => (None, false, &item.attrs),
        Item::Use(item) => (None, false, &item.attrs),
        _ => (None, false, &[]),
    }
}

fn is_public(visibility: &Visibility) -> bool {
    !matches!(visibility, Visibility::Inherited)
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn segments(path: &syn::Path) -> Path {
    path.segments.iter().map(|s| s.ident.to_string()).collect()
}

/// Walks one item of a module.
struct Collector<'a> {
    module: &'a mut Module,
    paths: Vec<Path>,
    /// Variables and parameters, which hide items of the same name.
    locals: BTreeSet<String>,
    /// The item is a macro call, and so defines the items that its tokens declare.
    declares: bool,
}

impl<'a> Collector<'a> {
    fn collect(item: &Item, module: &'a mut Module) {
        let mut this = Self {
            module,
            paths: Vec::new(),
            locals: BTreeSet::new(),
            declares: matches!(item, Item::Macro(call) if call.ident.is_none()),
        };
        this.visit_item(item);
        let is_local = |path: &Path| path.len() == 1 && this.locals.contains(&path[0]);
        this.paths.retain(|path| !is_local(path));
        this.module.mentions.extend(this.paths);
    }

    fn import(&mut self, mut path: Path, tree: &UseTree, public: bool) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, public);
            }
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|t| self.import(path.clone(), t, public));
            }
            UseTree::Name(leaf) => (Some(&leaf.ident), None),
            UseTree::Rename(leaf) => (Some(&leaf.ident), Some(leaf.rename.to_string())),
            UseTree::Glob(_) => (None, Some("*".into())),
        };
        path.extend(last.filter(|last| *last != "self").map(|l| l.to_string()));
        let name = name.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module.imports.push(Import { name, path, public });
    }

    /// Finds the paths in a macro's tokens.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        // Joins the characters of `::` and `..`, so that they differ from `:` and `.`.
        let mut words: Vec<String> = Vec::new();
        let mut joint = false;
        for token in &tokens {
            match (token, words.last_mut()) {
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream());
                    words.push("()".into());
                }
                (TokenTree::Punct(p), Some(word)) if joint && word.ends_with(p.as_char()) => {
                    word.push(p.as_char());
                }
                _ => words.push(token.to_string()),
            }
            joint = matches!(token, TokenTree::Punct(p) if p.spacing() == Spacing::Joint);
        }
        let word = |at: usize| words.get(at).map_or("", String::as_str);
        let is_name = |at: usize| word(at).starts_with(|c: char| c.is_alphabetic() || c == '_');
        for at in (0..words.len()).filter(|&at| is_name(at)) {
            match (word(at.wrapping_sub(1)), word(at), word(at + 1)) {
                ("struct" | "enum" | "union" | "type", name, _) if self.declares => {
                    self.module.items.insert(name.into(), true);
                }
                ("$", name, _) if name != "crate" => {}
                // A field, a method or the rest of a path.
                ("." | "::", _, _) | (_, _, ":") => {}
                _ => {
                    let rest = (at + 2..).step_by(2);
                    let rest = rest.take_while(|&next| word(next - 1) == "::" && is_name(next));
                    let path = [at].into_iter().chain(rest).map(|at| word(at).into());
                    self.paths.push(path.collect());
                }
            }
        }
    }
}

impl<'ast> Visit<'ast> for Collector<'_> {
    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.import(Path::new(), &item.tree, is_public(&item.vis));
    }

    fn visit_item_impl(&mut self, item: &'ast syn::ItemImpl) {
        if let (None, syn::Type::Path(own)) = (&item.trait_, &*item.self_ty) {
            self.module.impls.push(segments(&own.path));
        }
        visit::visit_item_impl(self, item);
    }

    fn visit_item_struct(&mut self, item: &'ast syn::ItemStruct) {
        let public = item.fields.iter().filter(|f| is_public(&f.vis)).count();
        if (1..item.fields.len()).contains(&public) {
            self.module.mixed_structs.push(item.ident.to_string());
        }
        visit::visit_item_struct(self, item);
    }

    fn visit_pat_ident(&mut self, pattern: &'ast syn::PatIdent) {
        // A constant in a pattern looks like a variable but for its case.
        let name = pattern.ident.to_string();
        if name.starts_with(char::is_uppercase) {
            self.paths.push(vec![name]);
        } else {
            self.locals.insert(name);
        }
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        self.paths.push(segments(path));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        match call.path.get_ident() {
            Some(name) => drop(self.module.macro_calls.insert(format!("{name}!"))),
            None => self.visit_path(&call.path),
        }
        self.scan(call.tokens.clone());
    }

    // Neither `#[inline]` nor `pub(super)` uses anything.
    fn visit_attribute(&mut self, _: &'ast Attribute) {}
    fn visit_visibility(&mut self, _: &'ast Visibility) {}
}
