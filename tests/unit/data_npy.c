#include "tests/unit/data_fixture.h"

#include <math.h>

static void write_two_labels(void)
{
    write_npy("y", "<i8", "2,", VALUES(int64_t, 0, 1));
}

static void each_type_loads_in_either_byte_order(void **state)
{
    (void)state;
    const struct {
        const char *code;
        Bytes stored;
        DataType type;
        Bytes loaded;
    } cases[] = {
        {"b1", VALUES(uint8_t, 0, 1), TYPE_F32, VALUES(float, 0, 1)},
        {"u1", VALUES(uint8_t, 1, 255), TYPE_U8, VALUES(uint8_t, 1, 255)},
        {"u2", VALUES(uint16_t, 258, 65534), TYPE_U16, VALUES(uint16_t, 258, 65534)},
        {"u4", VALUES(uint32_t, 7, 1U << 31), TYPE_F32, VALUES(float, 7, 0x1p31F)},
        {"u8", VALUES(uint64_t, 7, 1ULL << 63), TYPE_F32, VALUES(float, 7, 0x1p63F)},
        {"i1", VALUES(int8_t, -128, 127), TYPE_F32, VALUES(float, -128, 127)},
        {"i2", VALUES(int16_t, -1024, 3000), TYPE_F32, VALUES(float, -1024, 3000)},
        {"i4", VALUES(int32_t, -70000, 5), TYPE_F32, VALUES(float, -70000, 5)},
        {"i8", VALUES(int64_t, -3, 1LL << 40), TYPE_F32, VALUES(float, -3, 0x1p40F)},
        {"f2", VALUES(uint16_t, 0xfbff, 3), TYPE_F32, VALUES(float, -65504, 0x3p-24F)},
        {"f4", VALUES(float, 0.1F, -3), TYPE_F32, VALUES(float, 0.1F, -3)},
        {"f8", VALUES(double, 0.1, -3), TYPE_F32, VALUES(float, 0.1F, -3)},
    };
    write_two_labels();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Bytes stored = cases[i].stored;
        write_npy("x", arena_format(&arena, "<%s", cases[i].code), "2, 1", stored);
        assert_samples(NPY_PAIR, SHAPE(cases[i].type, 1), cases[i].loaded);

        uint8_t swapped[16];
        for (size_t byte = 0; byte < stored.size; byte++)
            swapped[byte] = ((const uint8_t *)stored.data)[byte ^ (stored.size / 2 - 1)];
        write_npy("x", arena_format(&arena, ">%s", cases[i].code), "2, 1",
                  (Bytes){swapped, stored.size});
        assert_samples(NPY_PAIR, SHAPE(cases[i].type, 1), cases[i].loaded);
    }
}

static void fortran_order_loads_in_every_version(void **state)
{
    (void)state;
    write_two_labels();
    write_npy_header("x", 1, "{'descr': '|u1', 'fortran_order': True, 'shape': (2L, 3L), }",
                     TEXT("aAbBcC"));
    assert_samples(NPY_PAIR, SHAPE(TYPE_U8, 3), TEXT("abcABC"));
    write_npy_header("x", 2, "{\"shape\":(2,2,3,),\"fortran_order\":True,\"descr\":\"u1\"}",
                     TEXT("aAdDbBeEcCfF"));
    assert_samples(NPY_PAIR, SHAPE(TYPE_U8, 2, 3, 1), TEXT("abcdefABCDEF"));
    write_npy_header("x", 3, "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 2, 3, 2)}",
                     TEXT("aAgGcCiIeEkKbBhHdDjJfFlL"));
    assert_samples(NPY_PAIR, SHAPE(TYPE_U8, 2, 3, 2), TEXT("abcdefghijklABCDEFGHIJKL"));
}

static void bad_inputs_are_refused_with_a_remedy(void **state)
{
    (void)state;
    const struct {
        const char *descr;
        const char *shape;
        Bytes values;
        const char *phrase;
    } cases[] = {
        {"|O", "2,", zeros(16), "pickled Python objects"},
        {"<c8", "2, 1", zeros(16), "complex numbers"},
        {"<U3", "2, 1", zeros(24), "strings"},
        {"<f16", "2, 1", zeros(32), "astype('float32')"},
        {"", "2, 1", zeros(2), "not supported"},
        {"|u1", "2, 3, 8, 8", zeros(384), "transpose(0, 2, 3, 1)"},
        {"|u1", "2, 1, 1, 1, 1", zeros(2), "more than 4 dimensions"},
        {"|u1", "2,", zeros(2), "reshape(-1, 1)"},
        {"|u1", "", zeros(1), "its shape is scalar"},
        {"|u1", "0, 4", zeros(0), "the array is empty"},
        {"|u1", "2, 0", zeros(0), "the array is empty"},
        {"|u1", "2, 4", zeros(7), "cut short"},
        {"|u1", "2, 4", zeros(9), "trailing bytes"},
        {"<f8", "4294967296, 4294967296", zeros(0), "header promises"},
        {"|u1", "2, 99999999999999999999", zeros(0), "header is damaged"},
        {"|u1", "2, -1", zeros(0), "header is damaged"},
        {"<f4", "2, 1", VALUES(float, 0, NAN), "sample 1 holds a value that is not finite"},
        {"<f8", "2, 1", VALUES(double, 1e39, 0), "sample 0 holds a value that is not finite"},
        {"<f2", "2, 1", VALUES(uint16_t, 0, 0xfc00), "sample 1 holds a value that is not finite"},
    };
    write_two_labels();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_npy("x", cases[i].descr, cases[i].shape, cases[i].values);
        assert_refused(NPY_PAIR, cases[i].phrase);
        assert_mentions("data.train.images: ");
        assert_mentions(path_of("x"));
    }
}

static void other_kinds_of_file_are_named(void **state)
{
    (void)state;
    write_file("x", TEXT("PK\x03\x04"), zeros(30));
    assert_refused(NPY_PAIR, ".npz");
    write_file("x", TEXT("\x80\x04"), zeros(30));
    assert_refused(NPY_PAIR, "a pickle");
    write_file("x", TEXT("1,2,3\n"), zeros(0));
    assert_refused(NPY_PAIR, "not a .npy file");
    write_npy_header("x", 1, "{'descr': [('a', '<f4')], 'fortran_order': False", zeros(8));
    assert_refused(NPY_PAIR, "structured array");
    write_npy_header("x", 4, "{}", zeros(8));
    assert_refused(NPY_PAIR, "version is 4.0");
}

static void every_cut_of_a_header_is_refused(void **state)
{
    (void)state;
    const char *header = "{'descr': '|u1', 'fortran_order': False, 'shape': (2, 1), }";
    for (int length = 0; header[length]; length++) {
        write_npy_header("x", 1, arena_format(&arena, "%.*s", length, header), zeros(2));
        assert_refused(NPY_PAIR, "header is damaged");
        write_npy_header("x", 2, header, zeros(2));
        assert_int_equal(truncate(path_of("x"), 6 + length), 0);
        assert_refused(NPY_PAIR, "header is damaged");
    }
}

static void bad_labels_are_refused_with_a_remedy(void **state)
{
    (void)state;
    const struct {
        const char *shape;
        Bytes values;
        const char *phrase;
    } cases[] = {
        {"2, 2", VALUES(double, 0, 1, 1, 0), "one-hot, save y.argmax(axis=1)"},
        {"2,", VALUES(double, 0, 1.5), "sample 1 has the label 1.5, which is not a whole"},
        {"2,", VALUES(double, NAN, 1), "not a whole number"},
        {"2,", VALUES(double, 1, -1), "sample 1 has the label -1, which is negative"},
        {"2,", VALUES(double, 1, 2147483647), "too large"},
        {"2,", VALUES(double, -100, -100), "no sample has a target"},
        {"3,", VALUES(double, 0, 1, 2), "3 labels for the 2 samples"},
    };
    write_npy("x", "|u1", "2, 1", zeros(2));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_npy("y", "<f8", cases[i].shape, cases[i].values);
        assert_refused(NPY_PAIR, cases[i].phrase);
        assert_mentions("data.train.labels: ");
        assert_mentions(path_of("y"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_loads_in_either_byte_order),
        cmocka_unit_test(fortran_order_loads_in_every_version),
        cmocka_unit_test(bad_inputs_are_refused_with_a_remedy),
        cmocka_unit_test(other_kinds_of_file_are_named),
        cmocka_unit_test(every_cut_of_a_header_is_refused),
        cmocka_unit_test(bad_labels_are_refused_with_a_remedy),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
