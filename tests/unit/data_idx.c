#include "tests/unit/data_fixture.h"

#include "base/os/system.h"

#include <zlib.h>

#define IMAGES_HEADER "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x03"
#define IMAGES IMAGES_HEADER "abcdef"
#define LABELS "\0\0\x08\x01\0\0\0\x02\x04\x01"

static void write_plain(const char *name, Bytes bytes)
{
    write_file(name, bytes, TEXT(""));
}

static void write_gzipped(const char *name, Bytes bytes)
{
    gzFile stream = gzopen(path_of(name), "wb");
    assert_int_equal(gzwrite(stream, bytes.data, bytes.size), bytes.size);
    assert_int_equal(gzclose(stream), Z_OK);
}

static Bytes read_back(const char *name)
{
    MappedFile file;
    assert_succeeds(file_map(&file, path_of(name), &error));
    Bytes copy = {arena_copy(&arena, file.bytes, file.size), file.size};
    file_unmap(&file);
    return copy;
}

static void storage_changes_neither_samples_nor_fingerprint(void **state)
{
    (void)state;
    write_plain("x", TEXT(IMAGES));
    write_plain("y", TEXT(LABELS));
    assert_samples(IDX_PAIR, SHAPE(TYPE_U8, 1, 3, 1), TEXT("abcdef"));
    uint64_t plain = fingerprint_of(IDX_PAIR);

    write_gzipped("x", TEXT(IMAGES));
    write_gzipped("y", TEXT(LABELS));
    assert_samples(IDX_PAIR, SHAPE(TYPE_U8, 1, 3, 1), TEXT("abcdef"));
    assert_int_equal(fingerprint_of(IDX_PAIR), plain);

    write_npy("x", "|u1", "2, 1, 3, 1", TEXT("abcdef"));
    write_npy("y", "<f8", "2, 1", VALUES(double, 4, 1));
    assert_int_equal(fingerprint_of(NPY_PAIR), plain);
}

static void wider_types_are_big_endian(void **state)
{
    (void)state;
    write_plain("y", TEXT(LABELS));
    write_plain("x", TEXT("\0\0\x0b\x02\0\0\0\x02\0\0\0\x01\x01\x02\xff\xfe"));
    assert_samples(IDX_PAIR, SHAPE(TYPE_F32, 1), VALUES(float, 258, -2));
    write_plain("x", TEXT("\0\0\x0d\x02\0\0\0\x02\0\0\0\x01\x3f\xc0\0\0\xc0\0\0\0"));
    assert_samples(IDX_PAIR, SHAPE(TYPE_F32, 1), VALUES(float, 1.5F, -2));
}

static void bad_contents_are_refused_gzipped_or_not(void **state)
{
    (void)state;
    const struct {
        Bytes images;
        const char *phrase;
    } cases[] = {
        {TEXT("<html>Not found</html>"), "not an IDX file"},
        {TEXT("\0\0\x07\x01\0\0\0\0"), "not an IDX file"},
        {TEXT("\0\0"), "cut short"},
        {TEXT("\0\0\x08\x03\0\0\0\x02\0"), "cut short"},
        {TEXT(IMAGES_HEADER "abcde"), "cut short"},
        {TEXT(IMAGES "g"), "trailing bytes"},
        {TEXT("\0\0\x08\x05"), "more than 4 dimensions"},
        {TEXT("\0\0\x08\x02\0\0\0\0\0\0\0\x03"), "the array is empty"},
        {TEXT("\0\0\x0e\x03\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"), "header promises"},
    };
    write_plain("y", TEXT(LABELS));
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        (i % 2 ? write_gzipped : write_plain)("x", cases[i / 2].images);
        assert_refused(IDX_PAIR, cases[i / 2].phrase);
        assert_mentions("data.train.images: ");
        assert_mentions(path_of("x"));
    }
}

static void every_cut_of_a_gzipped_file_is_refused(void **state)
{
    (void)state;
    write_plain("y", TEXT(LABELS));
    write_gzipped("x", TEXT(IMAGES));
    Bytes whole = read_back("x");
    for (size_t size = 1; size < whole.size; size++) {
        write_plain("x", (Bytes){whole.data, size});
        assert_refused(IDX_PAIR, "cut short");
    }
    write_file("x", (Bytes){whole.data, whole.size - 8}, zeros(8));
    assert_refused(IDX_PAIR, "gzip stream is damaged");
}

static void a_file_larger_than_memory_is_refused_unread(void **state)
{
    (void)state;
    uint32_t rows = (uint32_t)(system_memory_bytes() >> 20) + 1;
    write_plain("x",
                VALUES(uint8_t, 0, 0, 8, 2, rows >> 24, rows >> 16, rows >> 8, rows, 0, 16, 0, 0));
    assert_int_equal(truncate(path_of("x"), 12 + ((off_t)rows << 20)), 0); /* all one hole */
    assert_refused(IDX_PAIR, "more than this machine's memory");
}

static void files_that_do_not_belong_together_are_refused(void **state)
{
    (void)state;
    write_plain("x", TEXT(LABELS));
    write_plain("y", TEXT(IMAGES));
    assert_refused(IDX_PAIR, "images and labels look swapped");
    write_plain("x", TEXT(IMAGES));
    write_plain("y", TEXT("\0\0\x08\x01\0\0\0\x01\x04"));
    assert_refused(IDX_PAIR, "1 labels for the 2 samples");
    write_plain("y", TEXT(""));
    assert_refused(IDX_PAIR, "the file is empty");
    assert_refused("format: idx\ntrain: {images: x, labels: absent}", "No such file");
    assert_mentions("data.train.labels: ");
    assert_refused("format: idx\ntrain: {images: ., labels: y}", "a folder");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(storage_changes_neither_samples_nor_fingerprint),
        cmocka_unit_test(wider_types_are_big_endian),
        cmocka_unit_test(bad_contents_are_refused_gzipped_or_not),
        cmocka_unit_test(every_cut_of_a_gzipped_file_is_refused),
        cmocka_unit_test(a_file_larger_than_memory_is_refused_unread),
        cmocka_unit_test(files_that_do_not_belong_together_are_refused),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
