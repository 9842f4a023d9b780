import numpy as np
import pytest

from spotatlas.inputs.genes.matching import match_genes
from spotatlas.inputs.genes.names import dates_among, gene_table, row_names
from tests.inputs.builders import ensembl_ids, refusal, symbols

SYMBOLS, IDS = symbols(600), ensembl_ids(600)


def match(reference, **sections):
    return match_genes(reference.assign(name=row_names(reference)), sections, reference_file="reference.h5ad")


@pytest.mark.parametrize(
    ("reference", "section"),
    [
        ((SYMBOLS,), (SYMBOLS,)),
        ((SYMBOLS,), (SYMBOLS, IDS)),
        ((SYMBOLS, IDS), (SYMBOLS,)),
        ((IDS + ".7",), (SYMBOLS, IDS)),
        ((SYMBOLS, IDS), (IDS + ".2",)),
        ((SYMBOLS, IDS), (SYMBOLS[::-1], IDS)),
    ],
    ids=["symbols", "IDs in the section", "IDs in the reference", "versions", "IDs only", "IDs overrule symbols"],
)
def test_genes_match_in_any_order(reference, section):
    order = np.random.default_rng(0).permutation(600)
    found = match(gene_table(*reference), S=gene_table(*(names[order] for names in section)))
    np.testing.assert_array_equal(order[found.columns["S"]], np.arange(600))
    assert (found.warnings, found.costliest_section, sum(found.removed.values())) == ([], None, 0)


@pytest.mark.parametrize("second", ["GENE0", "GENE0-1", "GENE0.1"])
def test_a_repeated_symbol_is_matched_by_id_or_not_at_all(second):
    twice = [second, *SYMBOLS[:-1]]
    found = match(gene_table(SYMBOLS), S=gene_table(twice))
    assert found.names == SYMBOLS[1:-1].tolist()
    assert found.removed == {"name shared by several genes": 1, "in no section": 1, "missing from some sections": 0}
    assert match(gene_table(twice), S=gene_table(SYMBOLS)).names == SYMBOLS[1:-1].tolist()
    assert match(gene_table(SYMBOLS, IDS), S=gene_table(twice, np.roll(IDS, 1))).columns["S"][0] == 1


def test_symbols_that_only_look_numbered_are_left_alone():
    names = ["NKX2-1", "NKX2-2", "AC004556.1", "HLA-A", "H2", "H2-3"]
    assert gene_table(names)["symbol"].tolist() == names


def test_a_section_gene_is_never_used_twice():
    found = match(gene_table([*SYMBOLS, IDS[0]]), S=gene_table(SYMBOLS, IDS))
    assert sorted(found.columns["S"]) == list(range(600))


def test_panels_are_intersected_and_the_costliest_is_named():
    found = match(
        gene_table(SYMBOLS), a=gene_table(SYMBOLS[:590]), b=gene_table(SYMBOLS[40:590]), c=gene_table(SYMBOLS[:585])
    )
    assert found.names == SYMBOLS[40:585].tolist()
    assert (found.columns["a"][0], found.columns["b"][0]) == (40, 0)
    assert found.removed == {"name shared by several genes": 0, "in no section": 10, "missing from some sections": 45}
    assert found.costliest_section == ("b", 40)


def test_few_shared_genes_warn_and_fewer_stop():
    def sharing(n):
        return match(gene_table(SYMBOLS), whole=gene_table(SYMBOLS), panel=gene_table(SYMBOLS[:n]))

    assert sharing(500).warnings == []
    assert "shares only 499 genes" in sharing(499).warnings[0]
    assert len(sharing(50).names) == 50
    message = refusal(sharing, 49)
    assert "reference.h5ad shares only 49 genes" in message
    assert "Section 'panel' lacks 551 genes" in message


@pytest.mark.parametrize(
    ("reference", "section", "messages"),
    [
        ((SYMBOLS,), ([symbol.title() for symbol in SYMBOLS],), ["like 'GENE0'", "like 'Gene0'", "different species"]),
        ((IDS,), (SYMBOLS, ensembl_ids(600, "ENSMUSG")), ["different species, human and mouse"]),
        ((IDS,), (SYMBOLS,), ["Ensembl IDs like 'ENSG00000000000'", "symbols like 'GENE0'", "var['gene_ids']"]),
    ],
)
def test_no_overlap_says_what_each_side_looks_like(reference, section, messages):
    message = refusal(match, gene_table(*reference), S=gene_table(*section))
    assert [part for part in messages if part not in message] == []


def test_symbols_turned_into_dates_are_reported():
    dates = ["1-Mar", "Sep-02", "2021-03-01", "01.09.2021", "9/2/21", "02. Sep", "44256"]
    assert dates_among([*dates, "MARCH1", "SEPT2", "DEC1", "Sep15", "7SK", "1700012B09Rik"]) == dates
    assert dates_among(["7157", "44256"]) == []
    damaged = gene_table([*SYMBOLS, "1-Mar"])
    in_reference, in_sections = match(damaged, a=damaged, b=damaged).warnings
    assert in_reference.startswith("reference.h5ad: 1 gene name turned into dates by a spreadsheet ('1-Mar')")
    assert in_sections.startswith("Section 'a', 'b': ")


SPELT = ["HLA-DRA", "7SK", "C1orf43", "NKX2-1", "Y_RNA", *SYMBOLS[5:]]
DECORATIONS = {
    "make.names": lambda name, _: "X" * name[0].isdigit() + name.replace("-", "."),
    "Seurat": lambda name, _: name.replace("_", "-"),
    "underscores": lambda name, _: name.replace("-", "_"),
    "upper case": lambda name, _: name.upper(),
    "Tangram": lambda name, _: name.lower(),
    "janitor": lambda name, _: "x" * name[0].isdigit() + name.lower().replace("-", "_"),
    "a version": lambda name, gene: f"{name}.{2 + int(gene[4:]) % 7}",
    "Entrez ID after an underscore": lambda name, gene: f"{name}_{int(gene[4:]) + 100}",
    "chromosome after a colon": lambda name, gene: f"{name}:chr{gene[-1]}",
    "genome": lambda name, _: f"GRCh38_{name}",
    "padded genome, through Seurat": lambda name, _: f"mm10___{name}".replace("_", "-"),
    "a prefix": lambda name, _: f"gene-{name}",
    "a suffix": lambda name, _: f"{name}_human",
    "bytes": lambda name, _: str(name.encode()),
    "Entrez ID": lambda name, gene: f"{name}|{int(gene[4:]) + 1}",
    "chromosome": lambda name, gene: f"{name}__chr{gene[-1]}",
    "ID first": lambda name, gene: f"{gene}.5_{name}",
    "ID last": lambda name, gene: f"{name}_{gene}",
    "ID in brackets": lambda name, gene: f"{name} ({gene})",
    "ID before a bar": lambda name, gene: f"{gene}|{name}",
}


@pytest.mark.parametrize("way", DECORATIONS)
def test_a_changed_or_decorated_name_matches_on_either_side(way):
    changed, plain = gene_table(map(DECORATIONS[way], SPELT, IDS)), gene_table(SPELT[::-1])
    for reference, section in ((changed, plain), (plain, changed)):
        assert match(reference, S=section).columns["S"].tolist() == list(range(600))[::-1]


@pytest.mark.parametrize("form", ["gene:{}", "GRCh38-{}", "b'{}'", "{}_12"])
def test_a_decorated_id_matches(form):
    found = match(gene_table(map(form.format, IDS)), S=gene_table(SYMBOLS[::-1], IDS[::-1]))
    assert found.columns["S"].tolist() == list(range(600))[::-1]


def test_a_mouses_symbols_in_capitals_match_but_a_fishs_are_no_humans():
    mouse = ["1700020I14Rik", "Gm1992", "Gm37381", *(symbol.title() for symbol in SYMBOLS)]
    found = match(gene_table(map(str.upper, mouse)), S=gene_table(mouse))
    assert found.columns["S"].tolist() == list(range(603))
    assert "spelt differently, as '1700020I14RIK' and '1700020I14Rik'" in found.warnings[0]
    fish = [*map(str.lower, SYMBOLS), "si:dkey-1a", "si:dkey-2b", "si:ch211-3c"]
    assert "different species" in refusal(match, gene_table(fish), S=gene_table(SYMBOLS))


def test_a_number_that_is_the_name_is_no_decoration():
    ours, theirs = ([f"gene{mark}{i}" for i in range(600)] for mark in "-_")
    assert match(gene_table(ours), S=gene_table(theirs)).columns["S"].tolist() == list(range(600))


def test_a_spelling_that_fits_two_genes_matches_neither():
    found = match(gene_table(["A.B", *SYMBOLS]), S=gene_table(["A-B", "A_B", *SYMBOLS]))
    assert found.names == SYMBOLS.tolist()
